locals {
  # Each policy's request rules, with a credential's ref in place of its name.
  requests = {
    for name, policy in merge(var.egress_policies, { for policy in var.egress[*] : var.name => policy }) : name => policy.requests == null ? null : [
      for rule in policy.requests : merge(rule, { credential = rule.credential == null ? null : sandfleet_credential.this[rule.credential].ref })
    ]
  }
}

resource "sandfleet_credential" "this" {
  for_each = var.credentials

  pool       = sandfleet_host_pool.this.ref
  name       = each.key
  value_file = each.value.value_file
  value_env  = each.value.value_env
  header     = each.value.header
  prefix     = each.value.prefix
  basic_user = each.value.basic_user
  env        = each.value.env
  timeouts   = var.timeouts
}

resource "sandfleet_egress_policy" "this" {
  count = var.egress == null ? 0 : 1

  pool     = sandfleet_host_pool.this.ref
  name     = var.name
  mode     = var.egress.mode
  allow    = var.egress.allow
  deny     = var.egress.deny
  requests = local.requests[var.name]
  expect   = var.egress.expect
  timeouts = var.timeouts
}

resource "sandfleet_egress_policy" "named" {
  for_each = var.egress_policies

  pool     = sandfleet_host_pool.this.ref
  name     = each.key
  mode     = each.value.mode
  allow    = each.value.allow
  deny     = each.value.deny
  requests = local.requests[each.key]
  expect   = each.value.expect
  timeouts = var.timeouts
}
