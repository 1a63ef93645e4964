resource "sandfleet_firecracker_runtime" "this" {
  pool    = sandfleet_host_pool.agents.ref
  version = "1.16.1"

  # A distribution's kernel needs an initrd for its modules. One with the
  # drivers built in does not.
  kernel = { amd64 = { path = "guest/vmlinux" } }
  initrd = { amd64 = { path = "guest/initrd" } }
}
