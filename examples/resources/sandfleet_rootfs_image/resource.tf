# From a registry. The tag is resolved once, so a host added later gets the same bytes.
resource "sandfleet_rootfs_image" "python" {
  pool  = sandfleet_host_pool.agents.ref
  name  = "python"
  image = "registry.example.com/python:3.13-slim"

  files = {
    "/etc/pip.conf" = { content = "[global]\nindex-url = https://packages.example.com/simple\n" }
  }
}

# From archives: `docker save`, an OCI layout, or a tar of a root filesystem.
resource "sandfleet_rootfs_image" "tools" {
  pool = sandfleet_host_pool.agents.ref
  name = "tools"
  source = {
    amd64 = { path = "${path.module}/tools-amd64.tar" }
    arm64 = { path = "${path.module}/tools-arm64.tar" }
  }
}
