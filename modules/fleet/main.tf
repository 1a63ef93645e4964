locals {
  microvms = var.isolation == "firecracker"
  runtime  = one(concat(sandfleet_gvisor_runtime.this[*].ref, sandfleet_firecracker_runtime.this[*].ref))
}

resource "sandfleet_host_pool" "this" {
  name               = var.name
  hosts              = var.hosts
  bastion            = var.bastion
  trust_on_first_use = var.trust_on_first_use
  require            = { kvm = local.microvms }
  reserve            = var.reserve
  rollout            = var.rollout
  access             = var.access
  network            = var.network
  delivery           = var.downloads.delivery
  proxy              = var.downloads.proxy
  ca_certificates    = var.downloads.ca_certificates
}

resource "sandfleet_gvisor_runtime" "this" {
  count = local.microvms ? 0 : 1

  pool     = sandfleet_host_pool.this.ref
  version  = var.gvisor.source == null ? var.gvisor.version : null
  mirror   = var.gvisor.mirror
  source   = var.gvisor.source
  platform = var.gvisor.platform
}

resource "sandfleet_firecracker_runtime" "this" {
  count = local.microvms ? 1 : 0

  pool         = sandfleet_host_pool.this.ref
  version      = var.firecracker.source == null ? var.firecracker.version : null
  mirror       = var.firecracker.mirror
  source       = var.firecracker.source
  kernel       = var.firecracker.kernel
  initrd       = var.firecracker.initrd
  kernel_args  = var.firecracker.kernel_args
  boot_timeout = var.firecracker.boot_timeout
}

resource "sandfleet_rootfs_image" "this" {
  for_each = var.images

  pool   = sandfleet_host_pool.this.ref
  name   = each.key
  image  = each.value.image
  source = each.value.source
}

resource "sandfleet_egress_policy" "this" {
  count = var.egress == null ? 0 : 1

  pool   = sandfleet_host_pool.this.ref
  name   = var.name
  mode   = var.egress.mode
  allow  = var.egress.allow
  deny   = var.egress.deny
  expect = var.egress.expect
}

resource "sandfleet_sandbox_profile" "this" {
  for_each = var.images

  pool          = sandfleet_host_pool.this.ref
  name          = each.key
  runtime       = local.runtime
  image         = sandfleet_rootfs_image.this[each.key].ref
  egress_policy = one(sandfleet_egress_policy.this[*].ref)
  limits        = each.value.limits
  env           = each.value.env
  user          = each.value.user
  mounts        = each.value.mounts
  warm_per_host = each.value.warm_per_host
  evidence      = each.value.evidence
}
