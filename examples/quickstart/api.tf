# With api_key_sha256 set, the hosts also serve the API that E2B's SDKs use.

variable "api_key_sha256" {
  description = "The digests of API keys, as \"sandfleet key\" prints them. Without any there is no API."
  type        = list(string)
  default     = []
}

variable "api_domain" {
  description = "The domain of the API and of the sandboxes' ports. A first call needs no DNS for it."
  type        = string
  default     = "sandboxes.example.com"
}

resource "sandfleet_api" "this" {
  count = min(1, length(var.api_key_sha256))

  pool            = sandfleet_host_pool.this.ref
  domain          = var.api_domain
  default_profile = sandfleet_sandbox_profile.this.ref
}

resource "sandfleet_tenant" "this" {
  count = min(1, length(var.api_key_sha256))

  pool           = sandfleet_host_pool.this.ref
  name           = "quickstart"
  profiles       = [sandfleet_sandbox_profile.this.ref]
  api_key_sha256 = var.api_key_sha256
}

output "api_env" {
  description = "The variables that a client needs besides its key, as NAME=value."
  value       = join(" ", [for name, value in try(sandfleet_api.this[0].env_without_dns, {}) : "${name}=${value}"])
}

output "api_ca_certificates" {
  description = "What a client must trust. It is no secret, and is marked sensitive only to keep the apply's output short."
  value       = one(sandfleet_api.this[*].ca_certificates)
  sensitive   = true
}
