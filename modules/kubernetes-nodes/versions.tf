terraform {
  required_version = ">= 1.9"

  required_providers {
    sandfleet = { source = "sandfleet/sandfleet" }
  }
}
