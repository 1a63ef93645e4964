# The provider refuses the misspellings in objects that are passed on whole. These
# objects are taken apart here, so the pool has a precondition for theirs.
locals {
  checked = merge(
    { egress = var.egress, overhead = var.overhead },
    { for name, entry in var.templates : "templates[\"${name}\"]" => entry },
    { for name, entry in var.credentials : "credentials[\"${name}\"]" => entry },
  )

  misspellings = {
    cpu = "cpus", memory = "memory_mib", memory_mb = "memory_mib", disk = "disk_mib", disk_mb = "disk_mib", user = "run_as_user"

    allowed = "allow", allowlist = "allow", rules = "allow", block = "deny", blocked = "deny", denylist = "deny", denied = "deny", expected = "expect", request = "requests"

    file = "value_file", value = "value_env", value_wo = "value_env"
  }

  misspelt = flatten([
    for place, object in local.checked : [
      for wrong, right in local.misspellings : "Unknown key \"${wrong}\" in ${place}. Did you mean \"${right}\"?" if try(object[wrong], null) != null
    ]
  ])
}
