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
  description = "Where the image that this folder's Dockerfile builds was pushed."
  type        = string
}

resource "sandfleet_rootfs_image" "this" {
  pool  = var.pool
  name  = "code-interpreter"
  image = var.image
}

resource "sandfleet_sandbox_profile" "this" {
  pool    = var.pool
  name    = "code-interpreter-v1" # the template that the SDKs ask for unless told otherwise
  runtime = var.runtime
  image   = sandfleet_rootfs_image.this.ref
  limits  = { memory_mib = 1024 }
  service = { command = ["python3", "/opt/interpreter/server.py"], ready_port = 49999 }

  # Jupyter takes seconds to start, and a warm sandbox has done that already.
  warm_per_host = 1
}

output "profile" {
  description = "The profile's ref, for a tenant's profiles."
  value       = sandfleet_sandbox_profile.this.ref
}
