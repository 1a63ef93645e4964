terraform {
  required_providers {
    sandfleet = { source = "sandfleet/sandfleet" }
  }

  # Any backend will do. This one is set through TF_HTTP_* variables.
  backend "http" {}
}

# There is no provider block: the pipeline sets SANDFLEET_SSH_* variables, with
# one login to plan and another to apply.
module "fleet" {
  source = "../../modules/fleet"

  name    = "agents"
  hosts   = var.hosts
  gvisor  = var.gvisor
  images  = { python = { image = var.image } }
  access  = { group = "sandfleet", read_only_group = "planners" }
  rollout = { batch_percent = 25, max_failed_hosts = 1 }
}
