resource "sandfleet_tenant" "search" {
  pool     = sandfleet_host_pool.agents.ref
  name     = "search"
  profiles = [sandfleet_sandbox_profile.python.ref]
  group    = "search" # for callers on a host

  # For callers of the API: the digests that `sandfleet key` prints.
  api_key_sha256 = ["5f1c0e7a9b3d42e68a7c1d90b4f3e2a16c8d7b5a49e0f3c2d1b8a7960e5f4c3b"]
  quota_per_host = { sandboxes = 50, memory_mib = 32768 }
}
