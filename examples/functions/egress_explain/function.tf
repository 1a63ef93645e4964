# { allowed = true, rule = "allow[0]", reason = "...", credential = "" }
output "verdict" {
  value = provider::sandfleet::egress_explain(
    { allow = [{ domains = ["*.example.com"] }] },
    "GET https://packages.example.com/simple/",
  )
}
