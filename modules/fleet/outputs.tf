locals {
  # In the order of an apply, so that a host's first problem is the cause.
  statuses = concat(
    [sandfleet_host_pool.this.status],
    sandfleet_gvisor_runtime.this[*].status,
    sandfleet_firecracker_runtime.this[*].status,
    sandfleet_bubblewrap_runtime.this[*].status,
    [for image in sandfleet_rootfs_image.this : image.status],
    [for credential in sandfleet_credential.this : credential.status],
    sandfleet_egress_policy.this[*].status,
    [for policy in sandfleet_egress_policy.named : policy.status],
    [for profile in sandfleet_sandbox_profile.this : profile.status],
    [for tenant in sandfleet_tenant.this : tenant.status],
    sandfleet_tenant.api[*].status,
    sandfleet_api.this[*].status,
  )

  # A resource has no entry for a host that its selector leaves out.
  status = {
    for host in keys(var.hosts) : host => concat(
      [for status in local.statuses : status[host] if !contains(["ready", "drained"], try(status[host].state, "ready"))],
      [sandfleet_host_pool.this.status[host]],
    )[0]
  }
}

output "status" {
  description = "Each host's `state` and `reason`, over all of the fleet's resources."
  value       = local.status
}

output "ready_hosts" {
  description = "The addresses of the hosts that run all their profiles and are not drained, by name."
  value       = { for host, status in local.status : host => var.hosts[host].address if status.state == "ready" }
}

output "profiles" {
  description = "The limits of each profile, by the name that `sandfleet run` takes."
  value       = { for name, profile in sandfleet_sandbox_profile.this : name => { for key in ["cpus", "memory_mib", "disk_mib", "pids", "max_lifetime"] : key => profile.limits[key] } }
}

output "capacity" {
  description = "What the hosts have for sandboxes, in all."
  value       = sandfleet_host_pool.this.capacity
}

output "pool" {
  description = "The pool's `ref`, for further resources and for `data.sandfleet_capacity`."
  value       = sandfleet_host_pool.this.ref
}

output "runtime" {
  description = "The `ref` of the runtime that `isolation` names, for further profiles."
  value       = local.runtimes[var.isolation]
}

output "images" {
  description = "Each image's `ref`, for further profiles."
  value       = { for name, image in sandfleet_rootfs_image.this : name => image.ref }
}

output "egress_policy" {
  description = "The `ref` of the policy in `egress`, or null."
  value       = one(sandfleet_egress_policy.this[*].ref)
}

output "egress_policies" {
  description = "Each policy by its name, with its `ref` and, as `rules`, what `provider::sandfleet::egress_allows` takes. The one in `egress` has the fleet's name."
  value = {
    for policy in concat(sandfleet_egress_policy.this, values(sandfleet_egress_policy.named)) :
    policy.name => {
      ref   = policy.ref
      rules = { mode = policy.mode, allow = policy.allow, deny = policy.deny, requests = policy.requests, pool = { network = var.network } }
    }
  }
}

output "api" {
  description = "What a client of the API needs besides its key: `url`, `ca_certificates`, and `env` or `env_without_dns`. Null without `api`."
  value       = one([for api in sandfleet_api.this : { for name in ["url", "ca_certificates", "env", "env_without_dns"] : name => api[name] }])
}
