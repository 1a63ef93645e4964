resource "sandfleet_egress_policy" "packages" {
  pool = sandfleet_host_pool.agents.ref
  name = "packages"

  allow = [
    # HTTPS, with the server name checked in every connection.
    { domains = ["packages.example.com", "*.cdn.example.com"] },
    # SSH carries no server name.
    { domains = ["git.example.com"], ports = [22], address_only = true },
    # A name with a private address needs its range too.
    { domains = ["cache.corp.example.com"], cidrs = ["10.20.0.0/16"] },
    { cidrs = ["198.51.100.0/24"], ports = [5432, "8000-8100"] },
  ]
  deny = [{ cidrs = ["198.51.100.7"] }]

  # Checked at plan time.
  expect = {
    allowed = ["packages.example.com:443", "198.51.100.8:5432"]
    denied  = ["paste.example.net:443", "198.51.100.7:5432"]
  }
}
