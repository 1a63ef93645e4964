resource "sandfleet_host_pool" "this" {
  name               = var.name
  hosts              = var.nodes
  bastion            = var.bastion
  trust_on_first_use = var.trust_on_first_use
  rollout            = var.rollout
  network            = var.network
  delivery           = var.downloads.delivery
  proxy              = var.downloads.proxy
  ca_certificates    = var.downloads.ca_certificates

  lifecycle {
    precondition {
      condition     = length(local.misspelt) == 0
      error_message = join("\n", local.misspelt)
    }
  }
}

resource "sandfleet_gvisor_runtime" "this" {
  pool     = sandfleet_host_pool.this.ref
  version  = var.gvisor.source == null ? var.gvisor.version : null
  mirror   = var.gvisor.mirror
  source   = var.gvisor.source
  platform = var.gvisor.platform

  register = {
    containerd = {
      name            = var.handler
      egress_policy   = one(sandfleet_egress_policy.this[*].ref)
      unfiltered      = var.egress == null
      ingress_cidrs   = var.egress == null ? null : var.ingress_cidrs
      cluster_domain  = var.egress == null ? null : var.cluster_domain
      require_running = true # a node is labelled only once a pod has run on it
    }
  }
}
