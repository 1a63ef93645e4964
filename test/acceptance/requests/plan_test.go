//go:build linux

package requests_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/sandfleet/terraform-provider-sandfleet/test/harness"
	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
)

// resources declares resources of a type, from their names and arguments in turn.
func resources(kind string, pairs ...string) (text string) {
	for i := 0; i < len(pairs); i += 2 {
		text += fmt.Sprintf("resource \"sandfleet_%s\" %q {\n pool = sandfleet_host_pool.test.ref\n name = %[2]q\n %s\n}\n", kind, pairs[i], pairs[i+1])
	}
	return text
}

// neverApplied is a pool whose host need not exist.
var neverApplied = harness.PoolOf([]string{`a = { address = "192.0.2.250" }`})

func TestBadArgumentsFailEarly(t *testing.T) {
	t.Parallel()
	harness.New(t, neverApplied,
		resources("credential", "split", `value_wo = "a\nb"`, "host", `header = "Host"`, "prefix", `prefix = "token"`, "user", `basic_user = "a:b"`,
			"two", "value_file = \"a\"\n value_env = \"B\""),
		resources("egress_policy",
			"paths", `requests = [{ domains = ["a.example.com"], methods = ["TRACE"], paths = ["/*.tgz", "/a/../b"], credential = "git" }]`,
			"allow", `allow = [{ cidrs = ["203.0.113.7"], domain = ["a.example.com"], port = [443], domain_file = "a" }]`,
			"deny", `deny = [{ domains = ["a.example.com"], cidr = ["203.0.113.7"] }]`,
			"slips", `requests = [{ domains = ["a.example.com"], methods = ["GET"], paths = ["/"], port = [8443], credentials = "x" }]`,
			"misplaced", `allow = [{ domains = ["a.example.com"], methods = ["GET"] }]`,
			"expect", `expect = { deny = ["a.example.com:443"] }`),
	).PlanFails(t,
		"line break inside", "Host decides how or where", `write "token ", with a space`, "has no colon", `"value_env" cannot be specified when "value_file"`,
		"TRACE is never allowed", "wildcard inside a segment", "can never match", "pass the resource's ref attribute",
		`"domain"`, `"domains"`, `"port"`, `"ports"`, `"domain_file"`, `"cidr"`, `"credentials"`, `"methods"`, `"deny"`, `"denied"`)
}

func TestBadFilesAndRulesFailAtPlan(t *testing.T) {
	t.Parallel()
	tf := harness.New(t, neverApplied,
		resources("credential", "file", `value_file = "split"`, "variable", `value_env = "NOT_SET"`, "wide", ""),
		resources("egress_policy",
			"url", `allow = [{ domains_file = "url" }]`, "empty", `allow = [{ domains_file = "empty", cidrs = ["10.0.0.0/8"] }]`,
			"hosts", `deny = [{ domains_file = "hosts" }]`, "long", `deny = [{ domains_file = "long" }]`, "missing", `deny = [{ cidrs_file = "missing" }]`,
			"wide", `requests = [{ domains = ["*.github.io"], methods = ["GET"], paths = ["/a/*"], credential = sandfleet_credential.wide.ref }]
 expect = { allowed = ["POST https://x.github.io/a/b"] }`))
	for name, content := range map[string]string{
		"split": marker + "\nmore", "url": "a.example.com\nhttps://b.example.com/\n", "empty": "# none yet\n", "hosts": "0.0.0.0 a.example.com\n", "long": domains(50_001, "\n"),
	} {
		tf.WriteFile(t, name, content)
	}
	result := tf.PlanFails(t, "line break inside", "is not set in Terraform's environment", "line 2 of url", "empty has no entries", "line 1 of hosts is not one entry",
		"the limit is 50000", "no such file", `That server would get the credential "wide"`, "POST https://x.github.io/a/b is expected to be allowed, but is refused")
	if result.Says(marker) {
		t.Errorf("an error quotes the value: %s", result)
	}
}

func domains(count int, newline string) string {
	var text strings.Builder
	for i := range count {
		fmt.Fprintf(&text, "host-%d.example.com%s", i, newline)
	}
	return text.String()
}

func TestLongestListFromAFile(t *testing.T) {
	t.Parallel()
	host := lab.NewHost(t)
	tf := harness.New(t, harness.Provider(t), harness.Pool([]*lab.Host{host}), harness.Policy(`allow = [{ domains_file = "domains.txt" }]`),
		resources("credential", "variable", `value_env = "TOKEN"`))
	tf.Env = []string{"TOKEN=" + apiToken}
	tf.WriteFile(t, "domains.txt", domains(50_000, "\n"))
	tf.Apply(t).AssertSays(t, "It has no deny rules, and allows", "host-0.example.com: tcp 443", "and 49950 more")
	explain := "sandfleet egress explain test --address 198.51.100.1 "
	assertHas(t, host.Run(t, explain+"host-49999.example.com:443; cat /var/lib/sandfleet/credentials/variable.json"), "is allowed", apiToken)
	assertHas(t, host.Exec(t, "systemctl status sandfleet-inspect").Stderr, "could not be found")

	tf.WriteFile(t, "domains.txt", asPowerShellSaves("# allowed\r\n\r\n"+strings.ToUpper(domains(50_000, " # why\r\n"))))
	tf.AssertEmptyPlan(t)

	tf.WriteFile(t, "domains.txt", "\ufeff"+domains(49_999, "\r\n")+"new.example.com")
	if result := tf.Apply(t); !result.Says("It newly allows: - new.example.com: tcp 443") || result.Says("host-0.example.com") {
		t.Errorf("the plan does not name just the new domain: %s", result)
	}
	assertHas(t, host.Run(t, explain+"host-49999.example.com:443"), "is refused")
	tf.Destroy(t)
	host.AssertClean(t)
}
