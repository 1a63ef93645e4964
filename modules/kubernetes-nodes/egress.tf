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
}

resource "sandfleet_egress_policy" "this" {
  count = var.egress == null ? 0 : 1

  pool   = sandfleet_host_pool.this.ref
  name   = var.name
  mode   = var.egress.mode
  allow  = var.egress.allow
  deny   = var.egress.deny
  expect = var.egress.expect
  requests = var.egress.requests == null ? null : [
    for rule in var.egress.requests : merge(rule, { credential = rule.credential == null ? null : sandfleet_credential.this[rule.credential].ref })
  ]
}
