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

resource "sandfleet_sandbox_profile" "rollouts" {
  pool    = var.pool
  name    = "rollouts"
  runtime = var.runtime
  image   = var.image
  limits  = { cpus = 1, memory_mib = 128, disk_mib = 64, max_lifetime = "10m" }
  reserve = { cpus = 0.1 }

  # Each host runs this once, at apply. It stands for installing the environment.
  setup = { run = ["seq 1000 >levels"] }
  # A snapshot that the script fails to remove goes after a day.
  idle = { keep_paused = "24h" }
}
