locals {
  api_keys = var.api == null ? null : var.api.api_key_sha256
}

resource "sandfleet_api" "this" {
  count = var.api == null ? 0 : 1

  pool             = sandfleet_host_pool.this.ref
  domain           = var.api.domain
  port             = var.api.port
  listen_address   = var.api.listen_address
  host_addresses   = var.api.host_addresses
  default_profile  = var.api.default_profile == null ? null : sandfleet_sandbox_profile.this[var.api.default_profile].ref
  certificate      = var.api.certificate
  private_key_file = var.api.private_key_file
  timeouts         = var.timeouts

  # The proof runs a sandbox from one of the profiles.
  depends_on = [sandfleet_sandbox_profile.this]
}

resource "sandfleet_tenant" "api" {
  count = local.api_keys == null ? 0 : 1

  pool           = sandfleet_host_pool.this.ref
  name           = "api"
  profiles       = [for profile in sandfleet_sandbox_profile.this : profile.ref]
  api_key_sha256 = local.api_keys
  timeouts       = var.timeouts
}
