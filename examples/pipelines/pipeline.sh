#!/bin/sh
# The steps of a fleet's pipeline. Run it in the configuration's folder.
#
#   pipeline.sh plan DIR    save a plan and its summary.md in DIR; read-only credentials are enough
#   pipeline.sh apply DIR   apply that plan, if it was made from this very tree
#   pipeline.sh drift       exit 2 if the hosts differ from the configuration
#   pipeline.sh gate        exit 1 unless every host is ready and enough fits
#
# Credentials come from the environment, which keeps them out of a saved plan:
# SANDFLEET_SSH_USER and SANDFLEET_SSH_PRIVATE_KEY, and the backend's own.
#
#   TERRAFORM        the program to run: terraform (the default) or tofu
#   PROVIDER_MIRROR  a folder or HTTPS mirror to install the provider from
set -eu

export TF_IN_AUTOMATION=1 TF_INPUT=0

terraform() { command "${TERRAFORM:-terraform}" "$@" </dev/null; }

fail() {
  echo "pipeline: $*" >&2
  exit 1
}

init() {
  if [ -n "${PROVIDER_MIRROR:-}" ]; then
    case $PROVIDER_MIRROR in
      https://*) kind=network_mirror key=url ;;
      *) kind=filesystem_mirror key=path ;;
    esac
    mkdir -p .terraform
    export TF_CLI_CONFIG_FILE="$PWD/.terraform/mirror.tfrc"
    cat >"$TF_CLI_CONFIG_FILE" <<EOF
provider_installation {
  $kind {
    $key = "$PROVIDER_MIRROR"
    include = ["sandfleet/sandfleet"]
  }
  direct {
    exclude = ["sandfleet/sandfleet"]
  }
}
EOF
  fi
  terraform init -no-color >&2
}

tree() { git rev-parse 'HEAD^{tree}'; }

# Taking the state's lock is a write, which a planner may not do. Nothing is lost
# by that: Terraform refuses to apply a plan that is older than the state.
plan() { terraform plan -no-color -lock=false "$@"; }

# The provider's own program writes the summary, and init has just installed it.
summarise() {
  version=$(sed -n '/^provider ".*\/sandfleet\/sandfleet"/,/^}/s/^ *version *= "\(.*\)"/\1/p' .terraform.lock.hcl)
  set -- "$1" "${TF_DATA_DIR:-.terraform}"/providers/*/sandfleet/sandfleet/"$version"/*/terraform-provider-sandfleet*
  terraform show -json "$1" | "$2" summary
}

case "${1:-} $#" in
  "plan 2")
    init
    mkdir -p "$2"
    plan -out="$2/tfplan"
    summarise "$2/tfplan" >"$2/summary.md"
    cat "$2/summary.md"
    tree >"$2/tree"
    cp .terraform.lock.hcl "$2/lock.hcl"
    ;;
  "apply 2")
    [ -f "$2/tfplan" ] || fail "there is no saved plan in $2: run the plan step first"
    [ "$(cat "$2/tree")" = "$(tree)" ] ||
      fail "the saved plan was made from other files than these: bring the branch up to date and plan again"
    cp "$2/lock.hcl" .terraform.lock.hcl
    init
    # Terraform shows nothing of a provider's work, so follow its progress from a file.
    export SANDFLEET_PROGRESS="$2/progress"
    : >"$SANDFLEET_PROGRESS"
    tail -f "$SANDFLEET_PROGRESS" &
    trap 'kill $!' EXIT
    terraform apply -no-color -lock-timeout=10m "$2/tfplan"
    ;;
  "drift 1")
    init
    plan -detailed-exitcode
    ;;
  "gate 1")
    init
    # With changes to make, the conditions in gate.tf wait for an apply, so that fails too.
    plan -detailed-exitcode -var=gate=true || fail "the fleet is not fit for work: see above"
    ;;
  *) fail "usage: $0 plan DIR | apply DIR | drift | gate" ;;
esac
