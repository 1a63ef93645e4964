data "sandfleet_sandboxes" "now" {
  pool = sandfleet_host_pool.agents.ref
}

check "drained_hosts_are_empty" {
  assert {
    condition     = alltrue([for host in data.sandfleet_sandboxes.now.hosts : host.running == 0 if host.state == "drained"])
    error_message = "A drained host still runs sandboxes."
  }
}
