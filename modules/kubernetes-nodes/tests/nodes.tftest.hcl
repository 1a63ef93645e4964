# Needs nodes and gvisor as variables, and SSH credentials in the environment.

variables {
  name = "module-test"
  templates = {
    python = { image = "registry.example.com/python:3.13-slim", command = ["sleep", "infinity"], cpus = 0.5, warm = 2 }
    shell  = { image = "registry.example.com/shell:1", env = { LANG = "C.UTF-8" } }
  }
}

run "rejects_a_handler_that_kubernetes_would" {
  command = plan

  variables {
    handler = "runsc.next"
  }

  expect_failures = [var.handler]
}

run "rejects_part_of_a_warm_sandbox" {
  command = plan

  variables {
    templates = { python = { image = "registry.example.com/python:3.13-slim", warm = 1.5 } }
  }

  expect_failures = [var.templates]
}

run "states_the_overhead_as_kubernetes_stores_it" {
  command = plan

  variables {
    overhead = { cpus = 1, memory_mib = 2048 }
  }

  assert {
    condition     = local.runtime_class.overhead.podFixed == { cpu = "1", memory = "2Gi" }
    error_message = "The quantities are not canonical."
  }
}

run "rejects_ingress_without_a_policy" {
  command = plan

  variables {
    ingress_cidrs = ["10.244.0.0/16"]
  }

  expect_failures = [var.ingress_cidrs]
}

run "rejects_network_policy_rules_that_would_have_no_effect" {
  command = plan

  variables {
    egress         = {}
    network_policy = { egress = [{ ports = [{ port = 443 }] }] }
  }

  expect_failures = [var.network_policy]
}

run "rejects_a_credential_with_no_value" {
  command = plan

  variables {
    credentials = { key = { env = "KEY" } }
  }

  expect_failures = [var.credentials]
}

run "rejects_a_misspelt_policy" {
  command = plan

  variables {
    egress = { denied = [{ domains = ["paste.example.com"] }] }
  }

  expect_failures = [sandfleet_host_pool.this]
}

run "the_network_policy_admits_ingress_cidrs" {
  command = plan

  variables {
    egress        = {}
    ingress_cidrs = ["10.244.0.0/16", "10.0.0.7"]
  }

  assert {
    condition     = [for rule in output.sandbox_templates.python.spec.networkPolicy.ingress : rule.from[0].ipBlock.cidr] == ["10.244.0.0/16", "10.0.0.7/32"]
    error_message = "A plugin that enforces the NetworkPolicy would keep these ranges out."
  }
}

run "given_ingress_rules_are_not_widened" {
  command = plan

  variables {
    egress         = {}
    ingress_cidrs  = ["10.244.0.0/16"]
    network_policy = { ingress = [{ from = [{ podSelector = { matchLabels = { app = "router" } } }] }] }
  }

  assert {
    condition     = length(output.sandbox_templates.python.spec.networkPolicy.ingress) == 1
    error_message = "Only the router should be admitted."
  }
}

run "manifests_fit_together" {
  command = plan

  assert {
    condition     = output.runtime_class.handler == sandfleet_gvisor_runtime.this.register.containerd.name
    error_message = "The RuntimeClass should name containerd's runtime."
  }

  assert {
    condition     = alltrue([for t in output.sandbox_templates : t.spec.podTemplate.spec.runtimeClassName == output.runtime_class.metadata.name])
    error_message = "Every template should run on the RuntimeClass."
  }

  assert {
    condition     = jsonencode(output.sandbox_templates.python.spec.networkPolicy) == jsonencode({ egress = [], ingress = [] })
    error_message = "Left out, the policy would allow the whole internet."
  }

  assert {
    condition     = output.sandbox_templates.python.spec.podTemplate.spec.containers[0].resources.limits.cpu == "500m"
    error_message = "CPUs should be a Kubernetes quantity."
  }

  assert {
    condition     = output.sandbox_warm_pools.python.spec == { replicas = 2, sandboxTemplateRef = { name = "python" } }
    error_message = "The warm pool should refer to its template."
  }

  assert {
    condition     = length([for document in split("---\n", output.manifests) : yamldecode(document).kind]) == 5
    error_message = "The stream should hold the class, two templates and two pools."
  }
}

run "ready_nodes_are_labelled" {
  assert {
    condition     = alltrue([for node in keys(var.nodes) : output.node_labels[node] == tomap(output.runtime_class.scheduling.nodeSelector)])
    error_message = "Every node should have the labels that the class selects: ${jsonencode(output.status)}"
  }
}
