# Nothing here depends on the build, so this state must open as it is.
resource "sandfleet_host_pool" "all" {
  name    = "all"
  hosts   = {}
  network = { proxy = "http://proxy.example.com:3128", no_proxy = ["corp.example.com"] }
}

resource "sandfleet_gvisor_runtime" "all" {
  pool   = sandfleet_host_pool.all.ref
  source = { amd64 = { url = "https://mirror.example.com/file", checksum = "sha256:${sha256("file")}" } }
}

resource "sandfleet_credential" "all" {
  pool             = sandfleet_host_pool.all.ref
  name             = "all"
  value_wo         = "a sample value"
  value_wo_version = 3
  header           = "X-Api-Key"
  prefix           = "token "
  env              = "MODEL_API_KEY"
}

resource "sandfleet_egress_policy" "all" {
  pool = sandfleet_host_pool.all.ref
  name = "all"
  requests = [{
    domains    = ["git.example.com"]
    cidrs      = ["10.1.2.0/24"]
    ports      = [8443]
    methods    = ["GET", "POST"]
    paths      = ["/team/repo.git/**"]
    credential = sandfleet_credential.all.ref
  }]
}

resource "sandfleet_sandbox_profile" "all" {
  pool          = sandfleet_host_pool.all.ref
  name          = "all"
  runtime       = sandfleet_gvisor_runtime.all.ref
  image         = "image/python@0"
  egress_policy = sandfleet_egress_policy.all.ref
  allow_root    = true
  reserve       = { cpus = 0.1 }
  idle          = { pause_after = "5m", keep_paused = "168h" }
  setup         = { run = ["make"], user = "root", egress_policy = sandfleet_egress_policy.all.ref }
  service       = { command = ["serve"], ready_port = 8000, ready_timeout = "90s", from_memory = true }
}

resource "sandfleet_tenant" "all" {
  pool           = sandfleet_host_pool.all.ref
  name           = "all"
  profiles       = [sandfleet_sandbox_profile.all.ref]
  group          = "team"
  api_key_sha256 = [sha256("a sample key")]
  public_ports   = true
  quota_per_host = { sandboxes = 5, cpus = 2, memory_mib = 4096, disk_mib = 8192, snapshot_mib = 16384 }
}

resource "sandfleet_api" "all" {
  pool            = sandfleet_host_pool.all.ref
  domain          = "sandboxes.example.com"
  port            = 8443
  listen_address  = "192.0.2.11"
  default_profile = sandfleet_sandbox_profile.all.ref
}

resource "sandfleet_bubblewrap_runtime" "all" {
  pool             = sandfleet_host_pool.all.ref
  source           = { amd64 = { url = "https://mirror.example.com/bwrap", checksum = "sha256:${sha256("bwrap")}" } }
  allow_syscalls   = ["io_uring_setup"]
  apparmor_profile = "sandbox"
}

resource "sandfleet_sandbox_profile" "bubblewrap" {
  pool            = sandfleet_host_pool.all.ref
  name            = "bubblewrap"
  runtime         = sandfleet_bubblewrap_runtime.all.ref
  image           = "image/python@0"
  evidence        = true
  evidence_inside = false
}
