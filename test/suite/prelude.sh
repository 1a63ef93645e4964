# What every script may use. Any command that fails ends the script.
set -Eeu -o pipefail
PATH=/usr/local/bin:$PATH
work=$(mktemp -d)
cd "$work"
trap 'echo "failed with $?: $BASH_COMMAND" >&2' ERR
trap 'xargs -r sandfleet kill <"$work/.created" || true; rm -rf "$work"' EXIT
: >.created

fail() { echo "$*" >&2; exit 1; }

# create PROFILE [FLAG...] prints the ID of a sandbox that ends with the script.
create() { sandfleet create "$@" | tee -a "$work/.created"; }

# exits CODE COMMAND... leaves the command's output in the files out and err.
exits() {
	local want=$1 got=0
	shift
	"$@" >out 2>err || got=$?
	[ "$got" = "$want" ] || fail "$*: exit code $got, want $want: $(head -c 2000 out err)"
}

# prints TEXT COMMAND...
prints() {
	local want=$1
	shift
	exits 0 "$@"
	[ "$(cat out)" = "$want" ] || fail "$*: printed '$(cat out)', want '$want'"
}

# has FILE PATTERN..., and lacks FILE PATTERN
has() {
	local file=$1 pattern
	shift
	for pattern; do grep -Eq -- "$pattern" "$file" || fail "$file lacks '$pattern': $(head -c 4000 "$file")"; done
}
lacks() {
	local status=0
	grep -E -- "$2" "$1" || status=$?
	[ $status = 1 ] || fail "$1 has '$2', or cannot be searched for it"
}

# outcome WORD checks the file result.
outcome() { has result "\"outcome\": \"$1\"" '"format": 1'; }

eventually() {
	local end=$((SECONDS + 90 * SLOW))
	until "$@" >/dev/null 2>&1; do
		[ $SECONDS -lt $end ] || fail "never happened: $*: $("$@" 2>&1)"
		sleep 0.1
	done
}

not() { ! "$@"; }

# none_runs SANDBOX PROGRAM succeeds only in a sandbox that answers.
none_runs() { sandfleet exec "$1" -- sh -c "pidof $2; test \$? = 1"; }

# field NAME FILE prints the first value of that name in indented JSON, and fails without one.
field() { sed -n "/^ *\"$1\": /{s/^[^:]*: \"\{0,1\}//; s/\"\{0,1\},\{0,1\}\$//; p; q}" "$2" | grep .; }

# gone ID succeeds if no process, mount, cgroup or file is left of a sandbox.
gone() {
	local traces
	[[ $1 =~ ^[0-9a-f]{12}$ ]] || fail "gone: '$1' is not an ID"
	traces=$({
		grep -l "$1" /proc/[0-9]*/cgroup /proc/1/mountinfo
		find /sys/fs/cgroup /run/sandfleet /var/lib/sandfleet/sandboxes -name "*$1*"
	} 2>/dev/null) || true
	echo "$traces"
	[ -z "$traces" ]
}

# warm_ids PROFILE prints the IDs of the sandboxes that are ready, and fails if there is none.
warm_ids() { sandfleet ps --all | awk -v p="$1" '$3 == p && $4 == "warm" { print $1; n++ } END { exit !n }'; }
