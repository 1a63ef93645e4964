# An upstream release, which Docker also offers under an egress policy.
resource "sandfleet_gvisor_runtime" "this" {
  pool    = sandfleet_host_pool.agents.ref
  version = "20261116.0"

  register = {
    docker = { egress_policy = sandfleet_egress_policy.packages.ref }
  }
}

# A second one beside it, from a local file.
resource "sandfleet_gvisor_runtime" "next" {
  pool     = sandfleet_host_pool.agents.ref
  name     = "next"
  source   = { amd64 = { path = "gvisor.tar.bz2" } }
  platform = "kvm"
}
