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

resource "sandfleet_sandbox_profile" "webassembly" {
  pool    = var.pool
  name    = "webassembly"
  runtime = var.runtime
  image   = var.image
  limits  = { memory_mib = 1024, disk_mib = 128, max_lifetime = "10m" }
}
