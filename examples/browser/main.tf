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
  description = "The sites that the browser may load over HTTPS, with those of their scripts and images."
  type        = list(string)
}

resource "sandfleet_egress_policy" "browser" {
  pool  = var.pool
  name  = "browser"
  allow = [{ domains = var.domains }]
}

resource "sandfleet_sandbox_profile" "browser" {
  pool          = var.pool
  name          = "browser"
  runtime       = var.runtime
  image         = var.image
  egress_policy = sandfleet_egress_policy.browser.ref
  limits        = { memory_mib = 2048, pids = 512, max_lifetime = "30m" }
}
