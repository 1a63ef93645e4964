//go:build linux

package modules_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/sandfleet/terraform-provider-sandfleet/test/harness"
	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
)

// withModules returns a workspace that has the modules where the README says they are.
func withModules(t *testing.T, parts ...string) *harness.Workspace {
	t.Helper()
	tf := harness.NewEmpty(t)
	copyOf(t, "modules", filepath.Join(tf.Dir, "sandfleet/modules"))
	tf.Write(t, parts...)
	tf.Init(t)
	return tf
}

func TestReadmeSnippetPlansWhenPasted(t *testing.T) {
	t.Parallel()
	readme, err := os.ReadFile(filepath.Join(harness.Root(t), "README.md"))
	if err != nil {
		t.Fatal(err)
	}
	snippet := string(regexp.MustCompile("(?s)```hcl\n(.*?)```").FindSubmatch(readme)[1])
	if !strings.Contains(snippet, `provider "sandfleet"`) {
		snippet += harness.Provider(t)
	}
	withModules(t, snippet).Must(t, "plan", "-var=key_digest="+strings.Repeat("ab", 32)).AssertSays(t, "module.fleet.sandfleet_host_pool.this will be created")
}

func TestAnImageMayBeUnknownInThePlan(t *testing.T) {
	t.Parallel()
	withModules(t, `
		resource "terraform_data" "build" { input = { image = "registry.example.com/a" } }
		module "fleet" {
			source = "./sandfleet/modules/fleet"
			name   = "late"
			hosts  = { a = { address = "a.example.com" } }
			images = { a = terraform_data.build.output }
			api    = { domain = "sandboxes.example.com", listen_address = "192.0.2.7", api_key_sha256 = [sha256(terraform_data.build.id)] }
		}`).Plan(t).AssertSays(t, `sandfleet_sandbox_profile.this["a"] will be created`, `"192.0.2.7"`)
}

func TestMisspeltKeysInModules(t *testing.T) {
	t.Parallel()
	const fleet = `source = "./sandfleet/modules/fleet"` + "\n" + `hosts = { a = { address = "a.example.com" } }`
	withModules(t, `
		module "own_objects" {
			`+fleet+`
			name            = "own"
			images          = { a = { image = "registry.example.com/a" }, b = { image = "registry.example.com/b", limit = { cpus = 1 }, policy = "none" } }
			egress          = { denied = ["paste.example.com"] }
			egress_policies = { a = {}, b = { denied = [{ domains = ["paste.example.com"] }] }, c = { blocked = [{ domains = ["paste.example.com"] }] } }
			tenants         = { a = { profiles = ["a"], quota = { sandboxes = 1 } } }
		}
		module "passed_on" {
			`+fleet+`
			name   = "passed"
			images = { a = { image = "registry.example.com/a" } }
			egress = { allow = [{ domains = ["b.example.com"] }, { cidrs = ["203.0.113.7"], domain = ["a.example.com"], port = [443], hostnames = ["a.example.com"] }] }
		}
		module "nodes" {
			source    = "./sandfleet/modules/kubernetes-nodes"
			name      = "nodes"
			nodes     = { a = { address = "a.example.com" } }
			templates = { a = { image = "registry.example.com/a", memory = "1Gi" } }
		}`).PlanFails(t,
		`Unknown key "limit" in images["b"]. Did you mean "limits"?`, `Unknown key "policy" in images["b"]. Did you mean "egress_policy"?`,
		`Unknown key "denied" in egress. Did you mean "deny"?`, `Unknown key "denied" in egress_policies["b"]`, `Unknown key "quota" in tenants["a"]`,
		`Unknown key "blocked" in egress_policies["c"]`, `Unknown key "hostnames" in allow[1]`,
		`Unknown key "domain" in allow[1]`, `Unknown key "port" in allow[1]`, `Unknown key "memory" in templates["a"]. Did you mean "memory_mib"?`)
}

// A misspelling that a module declares and nothing refuses would be dropped as silently as ever.
func TestEveryDeclaredMisspellingIsRefused(t *testing.T) {
	t.Parallel()
	schema := harness.New(t).Must(t, "providers", "schema", "-json").Stdout
	for _, module := range []string{"fleet", "kubernetes-nodes"} {
		variables, _ := os.ReadFile(filepath.Join(harness.Root(t), "modules", module, "variables.tf"))
		table, _ := os.ReadFile(filepath.Join(harness.Root(t), "modules", module, "misspellings.tf"))
		lines := regexp.MustCompile(`(?m)^.*# misspellings$`).FindAll(variables, -1)
		if len(lines) == 0 {
			t.Errorf("%s declares no misspellings", module)
		}
		for _, line := range lines {
			for _, key := range regexp.MustCompile(`(\w+) += optional`).FindAllSubmatch(line, -1) {
				byProvider := regexp.MustCompile(`"` + string(key[1]) + `":\{"type":[^:]*(\{\}[^:]*)?:"Always null`).MatchString(schema)
				if !byProvider && !regexp.MustCompile(`\b`+string(key[1])+` += "`).Match(table) {
					t.Errorf("nothing refuses %q of %s", key[1], module)
				}
			}
		}
	}
}

func TestFleetForTwoTeams(t *testing.T) {
	t.Parallel()
	host, server := lab.NewHost(t, lab.Bubblewrap, lab.User("ann", "search")), lab.NewServer(t, lab.UniqueName("packages"))
	server.HTTP(t, 80, nil)
	tf := withModules(t, harness.RequiredProviders, harness.Provider(t), fmt.Sprintf(`
		module "fleet" {
			source = "./sandfleet/modules/fleet"
			name   = "teams"
			hosts  = { a = %s }
			gvisor = { source = %s }
			bubblewrap = {}
			images = {
				online  = { source = %[3]s, egress_policy = "packages", files = { "/team" = { content = "search" } }, allow_root = true }
				offline = { source = %[3]s, egress_policy = "none", isolation = "bubblewrap" }
				nowhere = {
					source   = %[3]s
					selector = { disk = "nvme" }
					setup    = { run = ["true"], egress_policy = "packages" }
					service  = { command = ["httpd", "-f"], ready_port = 80 }
					idle     = { pause_after = "5m" }
					reserve  = { cpus = 0.1 }
				}
			}
			egress          = { requests = [{ domains = ["git.example.com"], methods = ["GET"], paths = ["/**"], credential = "git" }] }
			egress_policies = { packages = { allow = [{ domains = [%[4]q], ports = [80] }] } }
			credentials     = { git = { value_env = "GIT_TOKEN" } }
			tenants         = { search = { profiles = ["online"], group = "search" } }
		}
		output "fleet" {
			value = [
				module.fleet.status.a.state,
				provider::sandfleet::egress_explain(module.fleet.egress_policies.teams.rules, "https://git.example.com/repo").credential,
			]
		}`, harness.Host(host), harness.Upload(lab.GVisorFile(t, lab.GVisorZstd)), harness.Upload(lab.SaveImage(t, lab.Busybox(t))), server.Name))
	tf.Env = []string{"GIT_TOKEN=a-token-for-the-test"}
	tf.Apply(t)
	tf.AssertEmptyPlan(t)
	const nowhere = `module.fleet.sandfleet_sandbox_profile.this["nowhere"]`
	tf.AssertAttributes(t, nowhere, map[string]string{"service.ready_port": "80", "idle.pause_after": "5m", "reserve.cpus": "0.1", "status.a.state": "",
		"setup.egress_policy": tf.Attributes(t, `module.fleet.sandfleet_egress_policy.named["packages"]`)["ref"]})
	var output [2]string
	if tf.Output(t, "fleet", &output); output != [2]string{"ready", "git"} {
		t.Errorf("the outputs are %q", output)
	}
	if result := host.SSH(t, "ann", "sandfleet run online -- sh -c 'wget -qO/dev/null http://"+server.Name+" && cat /team'"); result.Stdout != "search" {
		t.Errorf("the tenant's own profile: %s", result)
	}
	if result := host.SSH(t, "ann", "sandfleet run offline -- true"); result.Code == 0 {
		t.Errorf("a profile that the tenant lacks: %s", result)
	}
	if kernel := host.Run(t, "uname -v"); host.Run(t, "sandfleet run offline -- uname -v") != kernel || host.Run(t, "sandfleet run online -- uname -v") == kernel {
		t.Error("only the profile under bubblewrap should be on the host's kernel")
	}
	if result := host.Exec(t, "sandfleet run offline -- wget -qO- http://"+server.Address); !strings.Contains(result.Stderr, "Network is unreachable") {
		t.Errorf(`the policy "none": %s`, result)
	}
}
