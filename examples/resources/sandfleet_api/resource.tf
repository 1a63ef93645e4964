# Callers need the key of a sandfleet_tenant.
resource "sandfleet_api" "this" {
  pool            = sandfleet_host_pool.agents.ref
  domain          = "sandboxes.example.com"
  default_profile = sandfleet_sandbox_profile.python.ref
}

output "client_env" {
  value = sandfleet_api.this.env
}

output "ca_certificates" {
  value = sandfleet_api.this.ca_certificates
}
