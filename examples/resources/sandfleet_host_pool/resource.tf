resource "sandfleet_host_pool" "agents" {
  name = "agents"
  hosts = {
    a = { address = "192.0.2.11", host_key = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIJxYiP/4LXAhd2JFhrwnAC/xoOvOFgdVPmDEeNXkOuTW" }
    b = { address = "192.0.2.12", port = 2222, labels = { rack = "r2" } } # trusted through known_hosts
    c = { address = "192.0.2.13", drain = true }
  }
  bastion = { address = "jump.example.com" }
  require = { memory_mib = 16384 }
  reserve = { cpus = 1, memory_mib = 2048 }
  rollout = { batch_percent = 25, max_failed_hosts = 1 }
  access  = { group = "sandfleet", read_only_group = "planners" }
}
