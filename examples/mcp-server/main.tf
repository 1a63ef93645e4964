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
  description = "The ref of an image with a shell."
  type        = string
}

variable "cpus" {
  description = "CPUs for each session."
  type        = number
  default     = 0.5
}

resource "sandfleet_sandbox_profile" "mcp" {
  pool    = var.pool
  name    = "mcp"
  runtime = var.runtime
  image   = var.image
  mounts  = [{ source = "/srv/mcp", target = "/mcp" }]

  # A session ends when its client leaves.
  limits = { cpus = var.cpus, memory_mib = 256, max_lifetime = "unlimited" }
}
