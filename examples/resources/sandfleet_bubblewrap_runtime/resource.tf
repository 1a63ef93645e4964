# Uses the bwrap that the hosts have installed.
resource "sandfleet_bubblewrap_runtime" "this" {
  pool = sandfleet_host_pool.agents.ref
}

# With io_uring, and under an AppArmor profile that the hosts have loaded.
resource "sandfleet_bubblewrap_runtime" "builds" {
  pool             = sandfleet_host_pool.agents.ref
  name             = "builds"
  allow_syscalls   = ["io_uring_setup", "io_uring_enter", "io_uring_register"]
  apparmor_profile = "sandbox"
}
