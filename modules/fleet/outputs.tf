locals {
  # In the order of an apply, so that a host's first problem is the cause.
  statuses = concat(
    [sandfleet_host_pool.this.status],
    sandfleet_gvisor_runtime.this[*].status,
    sandfleet_firecracker_runtime.this[*].status,
    [for image in sandfleet_rootfs_image.this : image.status],
    sandfleet_egress_policy.this[*].status,
    [for profile in sandfleet_sandbox_profile.this : profile.status],
  )

  status = {
    for host in keys(var.hosts) : host => concat(
      [for status in local.statuses : status[host] if !contains(["ready", "drained"], status[host].state)],
      [sandfleet_host_pool.this.status[host]],
    )[0]
  }
}

output "status" {
  description = "Each host's `state` and `reason`, over all of the fleet's resources."
  value       = local.status
}

output "ready_hosts" {
  description = "The addresses of the hosts that run every profile and are not drained, by name."
  value       = { for host, status in local.status : host => var.hosts[host].address if status.state == "ready" }
}

output "profiles" {
  description = "The limits of each profile, by the name that `sandfleet run` takes."
  value       = { for name, profile in sandfleet_sandbox_profile.this : name => profile.limits }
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
  description = "The runtime's `ref`, for further profiles."
  value       = local.runtime
}

output "images" {
  description = "Each image's `ref`, for further profiles."
  value       = { for name, image in sandfleet_rootfs_image.this : name => image.ref }
}

output "egress_policy" {
  description = "The egress policy's `ref`, or null."
  value       = one(sandfleet_egress_policy.this[*].ref)
}
