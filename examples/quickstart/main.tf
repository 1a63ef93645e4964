terraform {
  required_version = ">= 1.3"

  required_providers {
    sandfleet = { source = "sandfleet/sandfleet" }
  }
}

provider "sandfleet" {
  ssh = {
    user             = var.ssh_user
    private_key_file = var.ssh_private_key_file
  }
}

resource "sandfleet_host_pool" "this" {
  name  = "quickstart"
  hosts = var.hosts

  require = { memory_mib = 1024 }
  reserve = { memory_mib = 512 }

  # Besides root, members of this group may run sandboxes on a host.
  access = { group = "sandfleet" }
}

resource "sandfleet_gvisor_runtime" "this" {
  pool    = sandfleet_host_pool.this.ref
  version = var.gvisor_version
  mirror  = var.gvisor_mirror
}

resource "sandfleet_rootfs_image" "this" {
  pool  = sandfleet_host_pool.this.ref
  name  = "quickstart"
  image = var.image
}

# Sandboxes reach these names over HTTPS, and nothing else.
resource "sandfleet_egress_policy" "this" {
  pool  = sandfleet_host_pool.this.ref
  name  = "quickstart"
  allow = [{ domains = var.allowed_domains }]
}

resource "sandfleet_sandbox_profile" "this" {
  pool          = sandfleet_host_pool.this.ref
  name          = "quickstart"
  runtime       = sandfleet_gvisor_runtime.this.ref
  image         = sandfleet_rootfs_image.this.ref
  egress_policy = sandfleet_egress_policy.this.ref
  limits        = { cpus = 0.5, memory_mib = 256, max_lifetime = "10m" }
}

# Through a local, the data source need not wait for a drained or relabelled host's
# update, which would print the whole pool in the plan.
locals {
  pool = sandfleet_host_pool.this.ref
}

data "sandfleet_capacity" "this" {
  pool       = local.pool
  cpus       = sandfleet_sandbox_profile.this.limits.cpus
  memory_mib = sandfleet_sandbox_profile.this.limits.memory_mib
}
