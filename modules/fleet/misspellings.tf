# The provider refuses the misspellings in objects that are passed on whole. These
# objects are taken apart here, so the pool has a precondition for theirs.
locals {
  checked = merge(
    { egress = var.egress, gvisor = var.gvisor, firecracker = var.firecracker, bubblewrap = var.bubblewrap, api = var.api },
    { for name, entry in var.images : "images[\"${name}\"]" => entry },
    { for name, entry in var.egress_policies : "egress_policies[\"${name}\"]" => entry },
    { for name, entry in var.credentials : "credentials[\"${name}\"]" => entry },
    { for name, entry in var.tenants : "tenants[\"${name}\"]" => entry },
  )

  misspellings = {
    apparmor      = "apparmor_profile"
    selinux_label = "selinux"
    allowed       = "allow"
    api_keys      = "api_key_sha256"
    block         = "deny"
    blocked       = "deny"
    denylist      = "deny"
    allowlist     = "allow"
    rules         = "allow"
    address       = "listen_address"
    listen        = "listen_address"
    denied        = "deny"
    egress        = "egress_policy"
    expected      = "expect"
    file          = "value_file"
    groups        = "group"
    labels        = "selector"
    limit         = "limits"
    policy        = "egress_policy"
    quota         = "quota_per_host"
    quotas        = "quota_per_host"
    request       = "requests"
    resources     = "limits"
    runtime       = "isolation"
    selectors     = "selector"
    value         = "value_env"
    value_wo      = "value_env"
    warm          = "warm_per_host"
  }

  misspelt = flatten([
    for place, object in local.checked : [
      for wrong, right in local.misspellings : "Unknown key \"${wrong}\" in ${place}. Did you mean \"${right}\"?" if try(object[wrong], null) != null
    ]
  ])
}
