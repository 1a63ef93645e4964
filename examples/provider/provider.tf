terraform {
  required_providers {
    sandfleet = { source = "sandfleet/sandfleet" }
  }
}

# All of it is optional: ssh-agent, ~/.ssh/config and Docker's config.json work too.
provider "sandfleet" {
  ssh = { user = "ops", private_key_file = "~/.ssh/fleet" }
}
