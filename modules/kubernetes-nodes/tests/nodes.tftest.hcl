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
