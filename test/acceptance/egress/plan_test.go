//go:build linux

package egress_test

import (
	"testing"

	"github.com/sandfleet/terraform-provider-sandfleet/test/harness"
)

// planOnly has a pool that is never applied, so its host need not exist.
func planOnly(t *testing.T, policies ...string) *harness.Workspace {
	t.Helper()
	return harness.New(t, append(policies, harness.PoolOf([]string{`a = { address = "192.0.2.250" }`}))...)
}

func TestBadValuesFailAtTheirAttribute(t *testing.T) {
	t.Parallel()
	planOnly(t, harness.Policy(`mode = "permissive"`, `allow = [
    { domains = ["ok.example.com", "https://pasted.example.com/path", "*.com"] },
    { cidrs = ["198.51.100.7/24"], ports = [70000] },
    { domains = [], cidrs = ["198.51.100.0/24"] },
  ]`, `expect = { allowed = ["example.com"] }`)).PlanFails(t,
		"Invalid value for mode",
		"allow[0].domains[1]", `write only the name, "pasted.example.com"`,
		"allow[0].domains[2]", "anyone registers under com",
		"allow[1].cidrs[0]", `write "198.51.100.0/24"`,
		"allow[1].ports[0]", "allow[2].domains", "expect.allowed[0]", "it needs a port")
}

func TestPlanChecksTheRules(t *testing.T) {
	t.Parallel()
	planOnly(t,
		namedPolicy("udp", `allow = [{ domains = ["example.com"], protocol = "udp" }]`),
		namedPolicy("large", `allow = [for a in range(51) : { domains = [for b in range(1000) : "${a}-${b}.example.com"] }]`),
		namedPolicy("expecting", `allow = [{ cidrs = ["0.0.0.0/0"] }, { domains = ["*.example.com"] }]`,
			`deny = [{ cidrs = ["198.51.100.7"] }, { domains = ["paste.example.com"] }]`,
			`expect = { allowed = ["198.51.100.7:443", "10.0.0.1:80"], denied = ["a.example.com:443"] }`),
	).PlanFails(t,
		"allow[0].protocol", "TCP only",
		"the limit is 50000",
		"198.51.100.7:443 is expected to be allowed, but is refused by deny[0]",
		"10.0.0.1 is in the private range",
		"a.example.com:443 is expected to be denied, but is allowed by allow[0]",
		"Egress rule deny[1] does not do what it seems to", "paste.example.com can be bypassed")
}
