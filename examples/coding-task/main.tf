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
  description = "The ref of an image with a shell and the task's tools."
  type        = string
}

variable "cpus" {
  description = "CPUs for each task."
  type        = number
  default     = 1
}

resource "sandfleet_sandbox_profile" "coding" {
  pool    = var.pool
  name    = "coding"
  runtime = var.runtime
  image   = var.image
  limits  = { cpus = var.cpus, memory_mib = 512, disk_mib = 1024, max_lifetime = "30m" }
}
