data "sandfleet_capacity" "now" {
  pool        = sandfleet_host_pool.agents.ref
  cpus        = 1
  memory_mib  = 512
  spare_hosts = 1
}

check "headroom" {
  assert {
    condition     = data.sandfleet_capacity.now.fits >= 20
    error_message = "With the largest host down, fewer than 20 more sandboxes would fit."
  }
}
