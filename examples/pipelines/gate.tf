data "sandfleet_capacity" "python" {
  pool        = module.fleet.pool
  cpus        = module.fleet.profiles.python.cpus
  memory_mib  = module.fleet.profiles.python.memory_mib
  disk_mib    = module.fleet.profiles.python.disk_mib
  spare_hosts = var.spare_hosts

  lifecycle {
    # A host that is down keeps its last status, so ask who answers now.
    postcondition {
      condition     = !var.gate || alltrue([for name, host in self.hosts : contains(["ready", "drained"], host.state) || var.hosts[name].drain == true])
      error_message = "Hosts that do not answer: ${join(", ", [for name, host in self.hosts : name if !contains(["ready", "drained"], host.state)])}."
    }

    postcondition {
      condition     = !var.gate || alltrue([for host in module.fleet.status : contains(["ready", "drained"], host.state)])
      error_message = "Hosts that are not ready: ${join(", ", [for name, host in module.fleet.status : "${name} (${host.reason})" if !contains(["ready", "drained"], host.state)])}."
    }

    postcondition {
      condition     = !var.gate || self.fits >= var.min_sandboxes
      error_message = "Only ${self.fits} more sandboxes fit, and ${var.min_sandboxes} must."
    }
  }
}
