locals {
  isolation = { for name, entry in var.images : name => coalesce(entry.isolation, var.isolation) }

  # An entry of images may be unknown in a plan, and a count may not. So the entries decide only where they must.
  available = { gvisor = true, firecracker = var.firecracker != null, bubblewrap = var.bubblewrap != null }
  installed = { for runtime, available in local.available : runtime => runtime == var.isolation ? true : available ? contains(values(local.isolation), runtime) : false }

  runtimes = {
    gvisor      = one(sandfleet_gvisor_runtime.this[*].ref)
    firecracker = one(sandfleet_firecracker_runtime.this[*].ref)
    bubblewrap  = one(sandfleet_bubblewrap_runtime.this[*].ref)
  }

  # A profile goes only to the hosts that have its runtime.
  runtime_selectors = { gvisor = var.gvisor.selector, firecracker = try(var.firecracker.selector, null), bubblewrap = try(var.bubblewrap.selector, null) }
  selectors         = { for name, entry in var.images : name => merge({}, local.runtime_selectors[local.isolation[name]], entry.selector) }

  policies = merge({ none = null }, { for name, policy in sandfleet_egress_policy.named : name => policy.ref })
}

resource "sandfleet_host_pool" "this" {
  name               = var.name
  hosts              = var.hosts
  bastion            = var.bastion
  trust_on_first_use = var.trust_on_first_use
  require            = { kvm = local.installed.firecracker && local.runtime_selectors.firecracker == null }
  reserve            = var.reserve
  rollout            = var.rollout
  access             = var.access
  network            = var.network
  delivery           = var.downloads.delivery
  proxy              = var.downloads.proxy
  ca_certificates    = var.downloads.ca_certificates
  timeouts           = var.timeouts

  lifecycle {
    precondition {
      condition     = length(local.misspelt) == 0
      error_message = join("\n", local.misspelt)
    }
  }
}

resource "sandfleet_gvisor_runtime" "this" {
  count = local.installed.gvisor ? 1 : 0

  pool     = sandfleet_host_pool.this.ref
  version  = var.gvisor.source == null ? var.gvisor.version : null
  mirror   = var.gvisor.mirror
  source   = var.gvisor.source
  platform = var.gvisor.platform
  selector = var.gvisor.selector
  timeouts = var.timeouts
}

resource "sandfleet_firecracker_runtime" "this" {
  count = local.installed.firecracker ? 1 : 0

  pool         = sandfleet_host_pool.this.ref
  version      = var.firecracker.source == null ? var.firecracker.version : null
  mirror       = var.firecracker.mirror
  source       = var.firecracker.source
  kernel       = var.firecracker.kernel
  initrd       = var.firecracker.initrd
  kernel_args  = var.firecracker.kernel_args
  boot_timeout = var.firecracker.boot_timeout
  selector     = var.firecracker.selector
  timeouts     = var.timeouts
}

resource "sandfleet_bubblewrap_runtime" "this" {
  count = local.installed.bubblewrap ? 1 : 0

  pool             = sandfleet_host_pool.this.ref
  source           = try(var.bubblewrap.source, null)
  allow_syscalls   = try(var.bubblewrap.allow_syscalls, null)
  apparmor_profile = try(var.bubblewrap.apparmor_profile, null)
  selinux          = try(var.bubblewrap.selinux, null)
  selector         = try(var.bubblewrap.selector, null)
  timeouts         = var.timeouts
}

resource "sandfleet_rootfs_image" "this" {
  for_each = var.images

  pool             = sandfleet_host_pool.this.ref
  name             = each.key
  image            = each.value.image
  source           = each.value.source
  plain_http       = each.value.plain_http
  files            = each.value.files
  max_unpacked_mib = each.value.max_unpacked_mib
  max_entries      = each.value.max_entries
  selector         = length(local.selectors[each.key]) > 0 ? local.selectors[each.key] : null
  timeouts         = var.timeouts
}

resource "sandfleet_sandbox_profile" "this" {
  for_each = var.images

  pool            = sandfleet_host_pool.this.ref
  name            = each.key
  runtime         = local.runtimes[local.isolation[each.key]]
  image           = sandfleet_rootfs_image.this[each.key].ref
  egress_policy   = each.value.egress_policy == null ? one(sandfleet_egress_policy.this[*].ref) : local.policies[each.value.egress_policy]
  limits          = each.value.limits
  env             = each.value.env
  user            = each.value.user
  mounts          = each.value.mounts
  warm_per_host   = each.value.warm_per_host
  evidence        = each.value.evidence
  evidence_inside = each.value.evidence_inside
  allow_root      = each.value.allow_root
  service         = each.value.service
  reserve         = each.value.reserve
  idle            = each.value.idle
  setup = each.value.setup == null ? null : merge(each.value.setup, {
    egress_policy = each.value.setup.egress_policy == null ? null : local.policies[each.value.setup.egress_policy]
  })
  selector = sandfleet_rootfs_image.this[each.key].selector
  timeouts = var.timeouts
}

resource "sandfleet_tenant" "this" {
  for_each = var.tenants

  pool           = sandfleet_host_pool.this.ref
  name           = each.key
  profiles       = [for name in each.value.profiles : sandfleet_sandbox_profile.this[name].ref]
  group          = each.value.group
  api_key_sha256 = each.value.api_key_sha256
  public_ports   = each.value.public_ports
  quota_per_host = each.value.quota_per_host
  selector       = each.value.selector
  timeouts       = var.timeouts
}
