output "status" {
  description = "Each node's `state` and `reason`."
  value       = sandfleet_gvisor_runtime.this.status
}

output "node_labels" {
  description = "The labels that the RuntimeClass selects, by node. A node has them once a trial pod has run there through containerd and the shim."
  value = {
    for node in keys(var.nodes) : node => sandfleet_gvisor_runtime.this.status[node].state == "ready" ? local.node_selector : {}
  }
}

output "runtime_class" {
  description = "The RuntimeClass."
  value       = local.runtime_class
}

output "sandbox_templates" {
  description = "A SandboxTemplate for each of `templates`."
  value       = local.sandbox_templates
}

output "sandbox_warm_pools" {
  description = "A SandboxWarmPool for each of `templates`."
  value       = local.sandbox_warm_pools
}

output "manifests" {
  description = "All of the manifests as one YAML stream, for `kubectl apply -f -`."
  value = join("---\n", [
    for manifest in concat([local.runtime_class], values(local.sandbox_templates), values(local.sandbox_warm_pools)) : yamlencode(manifest)
  ])
}
