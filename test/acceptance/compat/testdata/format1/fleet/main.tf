variable "host" { type = object({ address = string, host_key = string }) }

resource "sandfleet_host_pool" "this" {
  name  = "sample"
  hosts = { a = merge(var.host, { labels = { rack = "r2" } }) }
}

resource "sandfleet_gvisor_runtime" "this" {
  pool   = sandfleet_host_pool.this.ref
  source = { amd64 = { path = "gvisor.tar.zstd" } }
}

resource "sandfleet_rootfs_image" "this" {
  pool   = sandfleet_host_pool.this.ref
  name   = "sample"
  source = { amd64 = { path = "image.tar" } }
  files  = { "/greeting" = { content = "hello" } }
}

resource "sandfleet_egress_policy" "this" {
  pool  = sandfleet_host_pool.this.ref
  name  = "sample"
  allow = [{ domains = ["packages.example.com"] }]
}

resource "sandfleet_sandbox_profile" "this" {
  pool          = sandfleet_host_pool.this.ref
  name          = "sample"
  runtime       = sandfleet_gvisor_runtime.this.ref
  image         = sandfleet_rootfs_image.this.ref
  egress_policy = sandfleet_egress_policy.this.ref
  evidence      = true
}
