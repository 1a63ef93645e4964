# Needs hosts, images with an entry "shell", and gvisor as variables, and SSH
# credentials in the environment.

variables {
  name = "module-test"
}

run "rejects_an_unknown_isolation" {
  command = plan

  variables {
    isolation = "runc"
  }

  expect_failures = [var.isolation]
}

run "rejects_firecracker_without_a_kernel" {
  command = plan

  variables {
    isolation = "firecracker"
  }

  expect_failures = [var.isolation]
}

run "rejects_an_image_from_nowhere" {
  command = plan

  variables {
    images = { shell = {} }
  }

  expect_failures = [var.images]
}

run "firecracker_takes_the_place_of_gvisor" {
  command = plan

  variables {
    isolation = "firecracker"
    firecracker = {
      kernel = { amd64 = { url = "https://mirror.example.com/vmlinux", checksum = "sha256:${sha256("kernel")}" } }
    }
  }

  assert {
    condition     = length(sandfleet_firecracker_runtime.this) == 1 && length(sandfleet_gvisor_runtime.this) == 0
    error_message = "Only Firecracker should be installed."
  }

  assert {
    condition     = sandfleet_host_pool.this.require.kvm
    error_message = "A host without KVM should be refused."
  }
}

run "an_audit_needs_no_rules" {
  command = plan

  variables {
    egress = { mode = "audit" }
  }

  assert {
    condition     = sandfleet_egress_policy.this[0].mode == "audit"
    error_message = "The policy should be in audit mode."
  }
}

run "defaults_are_safe" {
  assert {
    condition     = length(output.ready_hosts) == length(var.hosts)
    error_message = "Every host should be ready: ${jsonencode(output.status)}"
  }

  assert {
    condition     = sandfleet_sandbox_profile.this["shell"].egress_policy == null && sandfleet_sandbox_profile.this["shell"].user == null
    error_message = "A sandbox should have no network, and the provider's unprivileged user."
  }

  assert {
    condition     = output.profiles["shell"].max_lifetime == "10m"
    error_message = "A sandbox's lifetime should be bounded."
  }
}

run "egress_gives_a_network" {
  variables {
    egress = {
      allow  = [{ domains = ["packages.example.com"] }, { cidrs = ["198.51.100.0/24"], ports = [5432, "8000-8100"] }]
      expect = { allowed = ["packages.example.com:443"], denied = ["paste.example.net:443"] }
    }
  }

  assert {
    condition     = output.egress_policy != null && sandfleet_sandbox_profile.this["shell"].egress_policy == output.egress_policy
    error_message = "The profile should be under the policy."
  }

  assert {
    condition     = length(output.ready_hosts) == length(var.hosts)
    error_message = "Every host should be ready: ${jsonencode(output.status)}"
  }
}

run "rejects_a_policy_that_does_not_exist" {
  command = plan

  variables {
    images = { shell = { image = "registry.example.com/shell", egress_policy = "packages" } }
  }

  expect_failures = [var.images]
}

run "rejects_a_credential_that_does_not_exist" {
  command = plan

  variables {
    egress = { requests = [{ domains = ["git.example.com"], methods = ["GET"], paths = ["/**"], credential = "git" }] }
  }

  expect_failures = [var.egress]
}

run "rejects_a_profile_that_does_not_exist" {
  command = plan

  variables {
    tenants = { search = { profiles = ["python"] } }
  }

  expect_failures = [var.tenants]
}

run "one_pool_mixes_runtimes" {
  command = plan

  variables {
    images = {
      shell = { image = "registry.example.com/shell" }
      vm    = { image = "registry.example.com/shell", isolation = "firecracker" }
    }
    firecracker = {
      kernel   = { amd64 = { url = "https://mirror.example.com/kernel.deb", checksum = "sha256:${sha256("kernel")}" } }
      selector = { kvm = "yes" }
    }
  }

  assert {
    condition     = !sandfleet_host_pool.this.require.kvm && length(sandfleet_sandbox_profile.this["vm"].status) == 0
    error_message = "A host without the label should need no KVM, and get no microVM profile."
  }

  assert {
    condition     = length(sandfleet_sandbox_profile.this["shell"].status) == length(var.hosts)
    error_message = "Every host should get the gVisor profile."
  }
}

run "rejects_an_api_with_no_key" {
  command = plan

  variables {
    api = { domain = "sandboxes.example.com" }
  }

  expect_failures = [var.api]
}

run "one_variable_turns_the_api_on" {
  command = plan

  variables {
    api = { domain = "sandboxes.example.com", port = 8443, api_key_sha256 = [sha256("e2b_00")] }
  }

  assert {
    condition     = length(sandfleet_api.this) == 1 && length(sandfleet_tenant.api[0].profiles) == length(var.images)
    error_message = "The API should have a tenant with every profile."
  }
}
