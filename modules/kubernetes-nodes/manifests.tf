locals {
  node_selector = { "sandfleet/runtime-class" = var.runtime_class }

  runtime_class = {
    apiVersion = "node.k8s.io/v1"
    kind       = "RuntimeClass"
    metadata   = { name = var.runtime_class }
    handler    = var.handler
    scheduling = { nodeSelector = local.node_selector }
    overhead   = { podFixed = local.overhead }
  }

  # In the form that the API server stores, or kubernetes_manifest reports an inconsistent result.
  millicores = ceil(var.overhead.cpus * 1000)
  mebibytes  = ceil(var.overhead.memory_mib)
  overhead = {
    cpu    = local.millicores % 1000 == 0 ? tostring(local.millicores / 1000) : "${local.millicores}m"
    memory = local.mebibytes == 0 ? "0" : local.mebibytes % 1024 == 0 ? "${local.mebibytes / 1024}Gi" : "${local.mebibytes}Mi"
  }

  # A plugin that enforces NetworkPolicies sees connections before sandfleet does, so
  # it must admit ingress_cidrs too. Rules that were given are not widened.
  admitted = [for cidr in var.ingress_cidrs : {
    from = [{ ipBlock = { cidr = strcontains(cidr, "/") ? cidr : "${cidr}/${strcontains(cidr, ":") ? 128 : 32}" } }]
  } if length(var.network_policy.ingress) == 0]
  network_policy = merge(var.network_policy, { ingress = concat(var.network_policy.ingress, local.admitted) })

  # Kubernetes takes the requests from the limits.
  containers = {
    for name, template in var.templates : name => merge(
      {
        name  = "sandbox"
        image = template.image
        env   = [for key, value in template.env : { name = key, value = value }]
        resources = {
          limits = {
            cpu               = "${ceil(template.cpus * 1000)}m"
            memory            = "${template.memory_mib}Mi"
            ephemeral-storage = "${template.disk_mib}Mi"
          }
        }
        securityContext = {
          runAsUser                = template.run_as_user
          runAsNonRoot             = template.run_as_user != 0
          allowPrivilegeEscalation = false
          capabilities             = { drop = ["ALL"] }
        }
      },
      template.command == null ? {} : { command = template.command },
    )
  }

  sandbox_templates = {
    for name in keys(var.templates) : name => {
      apiVersion = "extensions.agents.x-k8s.io/v1beta1"
      kind       = "SandboxTemplate"
      metadata   = { name = name, namespace = var.namespace }
      spec = {
        networkPolicyManagement = "Managed"
        networkPolicy           = local.network_policy
        podTemplate = {
          spec = {
            runtimeClassName             = var.runtime_class
            automountServiceAccountToken = false
            enableServiceLinks           = false
            containers                   = [local.containers[name]]
          }
        }
      }
    }
  }

  sandbox_warm_pools = {
    for name, template in var.templates : name => {
      apiVersion = "extensions.agents.x-k8s.io/v1beta1"
      kind       = "SandboxWarmPool"
      metadata   = { name = name, namespace = var.namespace }
      spec       = { replicas = template.warm, sandboxTemplateRef = { name = name } }
    }
  }
}
