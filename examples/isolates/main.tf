terraform {
  required_providers {
    sandfleet = { source = "sandfleet/sandfleet" }
  }
}

variable "pool" {
  description = "The ref of a sandfleet_host_pool."
  type        = any
}

variable "runtime" {
  description = "The ref of a gVisor or Firecracker runtime."
  type        = string
}

variable "image" {
  description = "The ref of the image that this folder's Dockerfile builds."
  type        = string
}

variable "domains" {
  description = "The names that the code may fetch over HTTPS."
  type        = list(string)
}

resource "sandfleet_egress_policy" "isolates" {
  pool  = var.pool
  name  = "isolates"
  allow = [{ domains = var.domains }]
}

resource "sandfleet_sandbox_profile" "isolates" {
  pool          = var.pool
  name          = "isolates"
  runtime       = var.runtime
  image         = var.image
  egress_policy = sandfleet_egress_policy.isolates.ref
  limits        = { memory_mib = 512, disk_mib = 256, max_lifetime = "10m" }

  # Deno trusts only its built-in authorities unless it is told otherwise.
  env = { DENO_TLS_CA_STORE = "system", DENO_NO_UPDATE_CHECK = "1" }
}
