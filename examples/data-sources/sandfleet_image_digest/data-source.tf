data "sandfleet_image_digest" "python" {
  image = "registry.example.com/python:3.13-slim"
}

# Whenever the tag has moved, the plan updates the image.
resource "sandfleet_rootfs_image" "python" {
  pool  = sandfleet_host_pool.agents.ref
  name  = "python"
  image = data.sandfleet_image_digest.python.reference
}
