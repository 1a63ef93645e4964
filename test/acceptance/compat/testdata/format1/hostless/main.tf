# Nothing here depends on the build, so this state must open as it is.
resource "sandfleet_host_pool" "all" {
  name               = "all"
  hosts              = {}
  bastion            = { address = "jump.example.com", port = 2222, user = "jump" }
  trust_on_first_use = true
  require            = { kvm = true, architecture = "amd64", cpus = 4, memory_mib = 16384, disk_mib = 10240 }
  reserve            = { cpus = 0.5, memory_mib = 2048, disk_mib = 4096 }
  rollout            = { batch_percent = 10, max_failed_hosts = 1, drain_timeout = "5m" }
  access             = { group = "sandfleet", read_only_group = "planners" }
  network            = { subnet = "10.99.0.0/20", dns_servers = ["192.0.2.53"] }
  delivery           = "download"
  proxy              = "http://proxy.example.com:3128"
  timeouts           = { create = "2h" }
}

locals {
  file = { amd64 = { url = "https://mirror.example.com/file", checksum = "sha256:${sha256("file")}" } }
}

resource "sandfleet_gvisor_runtime" "all" {
  pool     = sandfleet_host_pool.all.ref
  source   = local.file
  shim     = local.file
  platform = "kvm"
  register = {
    docker     = { name = "runsc", egress_policy = sandfleet_egress_policy.all.ref }
    containerd = { unfiltered = true }
    podman     = { unfiltered = true }
  }
}

resource "sandfleet_firecracker_runtime" "all" {
  pool         = sandfleet_host_pool.all.ref
  source       = local.file
  kernel       = local.file
  initrd       = local.file
  boot_timeout = "2m"
}

resource "sandfleet_egress_policy" "all" {
  pool = sandfleet_host_pool.all.ref
  name = "all"
  mode = "enforce"
  allow = [
    { domains = ["packages.example.com", "*.cdn.example.com"], ports = [443] },
    { domains = ["git.example.com"], ports = [22], address_only = true },
    { cidrs = ["198.51.100.0/24"], ports = [5432, "8000-8100"], protocol = "udp" },
  ]
  deny   = [{ cidrs = ["198.51.100.7"] }]
  expect = { allowed = ["packages.example.com:443"], denied = ["paste.example.net:443"] }
}

resource "sandfleet_sandbox_profile" "all" {
  pool          = sandfleet_host_pool.all.ref
  name          = "all"
  runtime       = sandfleet_firecracker_runtime.all.ref
  image         = "image/python@0"
  egress_policy = sandfleet_egress_policy.all.ref
  limits        = { cpus = 0.5, memory_mib = 512, disk_mib = 1024, pids = 256, max_lifetime = "10m" }
  env           = { LANG = "C.UTF-8" }
  user          = "1000:1000"
  mounts        = [{ source = "/srv/data", target = "/data" }]
  warm_per_host = 4
  evidence      = true
}
