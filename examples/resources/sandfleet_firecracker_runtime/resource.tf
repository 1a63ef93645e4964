resource "sandfleet_firecracker_runtime" "this" {
  pool    = sandfleet_host_pool.agents.ref
  version = "1.16.1"

  # Debian's linux-image-VERSION-cloud-amd64, as `apt-get download` fetches it.
  kernel = { amd64 = { path = "kernel.deb" } }
}
