# In a configuration, or in an assert of `terraform test` with command = plan.
check "no_pastebin" {
  assert {
    condition     = !provider::sandfleet::egress_allows(sandfleet_egress_policy.packages, "paste.example.net:443")
    error_message = "Sandboxes can reach the paste site."
  }
}
