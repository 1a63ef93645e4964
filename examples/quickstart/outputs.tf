output "hosts" {
  description = "Each host's state. It is \"ready\" once a real sandbox has run there."
  value       = { for name, status in sandfleet_sandbox_profile.this.status : name => status.state }
}

output "capacity" {
  description = "What the hosts have for sandboxes, in all."
  value       = sandfleet_host_pool.this.capacity
}

output "sandboxes_that_fit" {
  description = "How many more sandboxes of this profile fit right now."
  value       = data.sandfleet_capacity.this.fits
}
