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

resource "sandfleet_credential" "this" {
  pool             = sandfleet_host_pool.this.ref
  name             = "sample"
  value_wo         = "a sample value"
  value_wo_version = 1
  env              = "TOKEN"
}

resource "sandfleet_egress_policy" "this" {
  pool     = sandfleet_host_pool.this.ref
  name     = "sample"
  allow    = [{ domains = ["packages.example.com"] }]
  requests = [{ domains = ["git.example.com"], methods = ["GET"], paths = ["/team/**"], credential = sandfleet_credential.this.ref }]
}

resource "sandfleet_sandbox_profile" "this" {
  pool          = sandfleet_host_pool.this.ref
  name          = "sample"
  selector      = { rack = "r2" }
  runtime       = sandfleet_gvisor_runtime.this.ref
  image         = sandfleet_rootfs_image.this.ref
  egress_policy = sandfleet_egress_policy.this.ref
  evidence      = true
  reserve       = { cpus = 0.1 }
  setup         = { run = ["echo prepared >note"] }
}

resource "sandfleet_tenant" "this" {
  pool           = sandfleet_host_pool.this.ref
  name           = "team"
  profiles       = [sandfleet_sandbox_profile.this.ref]
  group          = "team"
  api_key_sha256 = [sha256("a sample key")]
  quota_per_host = { sandboxes = 5 }
}

resource "sandfleet_api" "this" {
  pool            = sandfleet_host_pool.this.ref
  domain          = "sandboxes.example.com"
  default_profile = sandfleet_sandbox_profile.this.ref
}
