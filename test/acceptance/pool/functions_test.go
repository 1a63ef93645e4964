//go:build linux

package pool

import (
	"testing"

	"github.com/sandfleet/terraform-provider-sandfleet/test/harness"
)

func TestFunctionsNeedNoHost(t *testing.T) {
	t.Parallel()
	tf := harness.New(t, harness.PoolOf([]string{`a = { address = "a.example.com" }`}, `network = { subnet = "10.99.0.0/20" }`),
		harness.Policy(`allow = [{ domains = ["*.example.com"] }, { cidrs = ["10.0.0.0/8"], ports = [5432] }]`, `deny = [{ domains_file = "denied.txt" }]`,
			`requests = [{ domains = ["git.example.net"], methods = ["GET"], paths = ["/team/**"] }]`), `
		resource "terraform_data" "late" { input = "late.example.com" }
		output "late" {
			value = provider::sandfleet::egress_allows({ allow = [{ domains = [terraform_data.late.output] }] }, "late.example.com:443")
		}
		check "audit" {
			assert {
				condition     = !provider::sandfleet::egress_allows({ mode = var.mode }, "paste.example.net:443")
				error_message = "The paste site is open."
			}
		}
		variable "mode" { default = "enforce" }`)
	tf.WriteFile(t, "denied.txt", "paste.example.com\n")
	tf.WriteFile(t, "policy.tftest.hcl", `
		run "verdicts" {
			command = plan
			assert {
				condition = jsonencode([for destination in [
					"packages.example.com:443", "packages.example.com:80", "paste.example.com:443", "10.1.2.3:5432", "10.99.0.7:5432",
					"GET https://git.example.net/team/a", "POST https://git.example.net/team/a",
				] : provider::sandfleet::egress_allows(sandfleet_egress_policy.test, destination)]) == "[true,false,false,true,false,true,false]"
				error_message = "Wrong verdicts."
			}
			assert {
				condition     = provider::sandfleet::egress_explain(sandfleet_egress_policy.test, "paste.example.com:443").rule == "deny[0]"
				error_message = "Wrong rule."
			}
		}`)
	tf.Must(t, "test").AssertSays(t, "1 passed, 0 failed")
	tf.Plan(t, "-var=mode=audit").AssertSays(t, "The paste site is open.", "late = (known after apply)")

	tf.Write(t, `
		output "nested" { value = provider::sandfleet::egress_allows({ allow = [{ cidrs = ["203.0.113.7"], prots = [443] }] }, "a.example.com:443") }
		output "top" { value = provider::sandfleet::egress_allows({ denied = [] }, "a.example.com:443") }
		output "ref" { value = provider::sandfleet::egress_allows("policy/test@0", "a.example.com:443") }
		output "mode" { value = provider::sandfleet::egress_allows({ mode = "log" }, "a.example.com:443") }
		output "destination" { value = provider::sandfleet::egress_explain({}, "POST a.example.com") }`)
	tf.PlanFails(t, `"prots"`, `no argument "denied"`, "give a sandfleet_egress_policy resource", `"log" is not a mode`, "is not a request")
}
