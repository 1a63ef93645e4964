terraform {
  required_providers {
    sandfleet = { source = "sandfleet/sandfleet" }
  }
}

module "fleet" {
  source = "../.."

  name = "agents"
  hosts = {
    a = { address = "192.0.2.11" }
    b = { address = "192.0.2.12" }
  }
  images = {
    python = { image = "registry.example.com/python:3.13-slim", warm_per_host = 2 }
  }
  egress = { allow = [{ domains = ["packages.example.com"] }] }
  access = { group = "sandfleet" }
}
