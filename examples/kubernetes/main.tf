terraform {
  required_providers {
    sandfleet  = { source = "sandfleet/sandfleet" }
    kubernetes = { source = "hashicorp/kubernetes", version = "~> 3.1" }
  }
}

variable "nodes" {
  description = "The nodes that should run sandboxes, by their names in Kubernetes."
  type        = map(object({ address = string, user = optional(string), host_key = optional(string) }))
}

variable "image" {
  description = "The sandboxes' image, which must have `sleep`."
  type        = string
}

variable "kubeconfig" {
  type    = string
  default = "~/.kube/config"
}

provider "kubernetes" {
  config_path = var.kubeconfig
}

module "nodes" {
  source = "../../modules/kubernetes-nodes"

  name  = "cluster"
  nodes = var.nodes

  egress    = { allow = [{ domains = ["packages.example.com"] }] }
  templates = { shell = { image = var.image, command = ["sleep", "infinity"], cpus = 0.5, memory_mib = 256, warm = 1 } }
}

# The RuntimeClass selects these labels, and a node gets them only once it is proven.
resource "kubernetes_labels" "nodes" {
  for_each = var.nodes

  api_version = "v1"
  kind        = "Node"
  labels      = module.nodes.node_labels[each.key]

  metadata {
    name = each.key
  }
}

resource "kubernetes_manifest" "runtime_class" {
  manifest = module.nodes.runtime_class
}

resource "kubernetes_manifest" "templates" {
  for_each = module.nodes.sandbox_templates

  manifest   = each.value
  depends_on = [kubernetes_manifest.runtime_class, kubernetes_labels.nodes]
}

resource "kubernetes_manifest" "warm_pools" {
  for_each = module.nodes.sandbox_warm_pools

  manifest   = each.value
  depends_on = [kubernetes_manifest.templates]
}
