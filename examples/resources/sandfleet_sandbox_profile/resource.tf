resource "sandfleet_sandbox_profile" "python" {
  pool          = sandfleet_host_pool.agents.ref
  name          = "python"
  runtime       = sandfleet_gvisor_runtime.this.ref # or a Firecracker runtime: nothing else changes
  image         = sandfleet_rootfs_image.python.ref
  egress_policy = sandfleet_egress_policy.packages.ref # left out: no network at all
  limits        = { cpus = 1, memory_mib = 512, disk_mib = 1024, pids = 256, max_lifetime = "10m" }
  env           = { PYTHONUNBUFFERED = "1" }
  warm_per_host = 4
}
