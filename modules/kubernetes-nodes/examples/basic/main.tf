module "nodes" {
  source = "../.."

  name = "cluster"
  nodes = {
    worker-1 = { address = "192.0.2.21" }
    worker-2 = { address = "192.0.2.22" }
  }
  egress = {
    allow = [{ domains = ["packages.example.com"] }]
  }
  templates = {
    python = { image = "registry.example.com/python:3.13-slim", command = ["sleep", "infinity"], warm = 4 }
  }
}

output "manifests" {
  value = module.nodes.manifests
}

output "node_labels" {
  value = module.nodes.node_labels
}
