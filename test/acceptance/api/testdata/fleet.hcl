locals {
  python = [for path in ["/usr", "/lib", "/lib64"] : { source = path, target = path }]
  profiles = {
    python = { memory_mib = 512, disk_mib = 256, reserve = 0.01, mounts = local.python, root = true }
    small  = { memory_mib = 128, disk_mib = 32, reserve = 0.01, mounts = local.python }
    whole  = { memory_mib = 128, disk_mib = 32, reserve = 2 }
    "code-interpreter-v1" = {
      memory_mib = 1024, disk_mib = 256, reserve = 0.5, mounts = local.python, selector = { interpreter = "yes" }
      service    = { command = ["/usr/bin/python3", "/opt/interpreter/server.py"], ready_port = 49999, ready_timeout = "5m" }
    }
  }
}

resource "sandfleet_sandbox_profile" "test" {
  for_each      = local.profiles
  pool          = sandfleet_host_pool.test.ref
  name          = each.key
  runtime       = sandfleet_gvisor_runtime.test.ref
  image         = sandfleet_rootfs_image.test.ref
  egress_policy = each.key == "python" ? sandfleet_egress_policy.test.ref : null
  user          = "user"
  limits        = { cpus = max(1, each.value.reserve), memory_mib = each.value.memory_mib, disk_mib = each.value.disk_mib }
  reserve       = { cpus = each.value.reserve }
  selector      = try(each.value.selector, null)
  mounts        = try(each.value.mounts, null)
  allow_root    = try(each.value.root, null)
  service       = try(each.value.service, null)
}

resource "sandfleet_tenant" "test" {
  for_each       = { team = %q, other = %q }
  pool           = sandfleet_host_pool.test.ref
  name           = each.key
  profiles       = [for profile in sandfleet_sandbox_profile.test : profile.ref]
  api_key_sha256 = [each.value]
}

output "env" { value = sandfleet_api.test.env }
output "env_without_dns" { value = sandfleet_api.test.env_without_dns }
output "ca_certificates" { value = sandfleet_api.test.ca_certificates }
