# Uses the bwrap that the hosts have installed.
resource "sandfleet_bubblewrap_runtime" "this" {
  pool = sandfleet_host_pool.agents.ref
}

# With profiling, and under an AppArmor profile that the hosts have loaded.
resource "sandfleet_bubblewrap_runtime" "builds" {
  pool             = sandfleet_host_pool.agents.ref
  name             = "builds"
  allow_syscalls   = ["perf_event_open"]
  apparmor_profile = "sandbox"
}
