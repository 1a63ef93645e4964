terraform {
  required_providers {
    sandfleet = { source = "sandfleet/sandfleet" }
  }
}

variable "addresses" {
  description = "Machines that already run, by name, for trying this example without a cloud."
  type        = map(string)
}

variable "generation" {
  description = "Change it to replace the machines."
  type        = number
  default     = 1
}

# This resource of Terraform's built-in provider takes the place of your cloud's
# instances, such as aws_instance or hcloud_server. Like theirs, its address and
# id are unknown until the apply, and its id changes when it is replaced.
resource "terraform_data" "machine" {
  for_each = var.addresses

  input            = { private_ip = each.value }
  triggers_replace = var.generation
}

resource "sandfleet_host_pool" "agents" {
  name = "agents"

  # The names must not depend on the apply, so that a plan can name each host.
  hosts = {
    for name, machine in terraform_data.machine : name => {
      address = machine.output.private_ip
      # A replacement may get the same address, with another host key.
      instance_id = machine.id
    }
  }

  # A new machine is waited for while it boots, and its key is then pinned. Where
  # you can set the key yourself, through cloud-init say, give host_key instead.
  trust_on_first_use = true
}

output "status" {
  description = "Where each host stands."
  value       = sandfleet_host_pool.agents.status
}
