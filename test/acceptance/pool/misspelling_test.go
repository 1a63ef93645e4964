//go:build linux

package pool

import (
	"strings"
	"testing"

	"github.com/sandfleet/terraform-provider-sandfleet/test/harness"
)

// validate cuts the resources loose from their pool, since Terraform skips those that depend on an invalid one.
func validate(t *testing.T, parts ...string) harness.Result {
	t.Helper()
	return harness.New(t, `variable "pool" {}`, strings.ReplaceAll(strings.Join(parts, "\n"), pool+".ref", "var.pool")).Run(t, "validate")
}

func TestMisspeltKeysFailAtPlan(t *testing.T) {
	t.Parallel()
	validate(t, `provider "sandfleet" { ssh = { known_hosts = "hosts" } }`, harness.PoolOf(nil)).AssertSays(t, `Unknown key "known_hosts" in ssh`, `Did you mean "known_hosts_file"?`)
	result := validate(t, `
		resource "sandfleet_sandbox_profile" "test" {
			pool    = sandfleet_host_pool.test.ref
			name    = "test"
			runtime = "gvisor/gvisor@0"
			image   = "image/test@0"
			limits  = { cpu = 1, memory_mb = 128, timeout = "1m" }
		}
		resource "sandfleet_gvisor_runtime" "test" {
			pool     = sandfleet_host_pool.test.ref
			source   = { amd64 = { path = "runsc", sha256 = "0" } }
			register = { docker = { unfiltered = true, policy = "policy/test@0" } }
		}
		resource "sandfleet_rootfs_image" "test" {
			pool  = sandfleet_host_pool.test.ref
			name  = "test"
			image = "registry.example.com/shell"
			files = { "/key" = { content = "x", permissions = "0600" } }
		}`,
		harness.PoolOf([]string{`a = { address = "a.example.com", hostkey = "x", name = "ignored", tags = {} }`},
			`access = { readonly_group = "plan" }`, `rollout = { max_failed = 1 }`, `reserve = { memory = "1Gi" }`, `require = { arch = "arm64" }`),
		harness.Policy(`allow = [{ domains = ["b.example.com"], methods = ["GET"] }, { cidrs = ["203.0.113.7"], domain = ["a.example.com"], port = [443] }]`,
			`deny = [{ domains = ["c.example.com"], cidr = ["203.0.113.8"] }]`, `expect = { deny = ["c.example.com:443"] }`))
	for _, slip := range [][3]string{
		{`source["amd64"]`, "sha256", "checksum"}, {"register.docker", "policy", "egress_policy"},
		{`files["/key"]`, "permissions", "mode"}, {`hosts["a"]`, "hostkey", "host_key"}, {"access", "readonly_group", "read_only_group"},
		{"rollout", "max_failed", "max_failed_hosts"}, {"reserve", "memory", "memory_mib"}, {"require", "arch", "architecture"},
		{"allow[1]", "domain", "domains"}, {"allow[1]", "port", "ports"}, {"deny[0]", "cidr", "cidrs"}, {"expect", "deny", "denied"},
		{"limits", "cpu", "cpus"}, {"limits", "memory_mb", "memory_mib"}, {"limits", "timeout", "max_lifetime"},
	} {
		result.AssertSays(t, `Unknown key "`+slip[1]+`" in `+slip[0], `Did you mean "`+slip[2]+`"?`)
	}
	result.AssertSays(t, `Unknown key "methods" in allow[0]`, `Only the rules in "requests"`)
	if result.Code != 1 || result.Says(`Unknown key "name"`) || result.Says(`Unknown key "tags"`) {
		t.Errorf("want errors, and none for the keys that another provider's machine may carry: %s", result)
	}
}

func TestBadValuesFailAtTheirAttribute(t *testing.T) {
	t.Parallel()
	result := validate(t, harness.PoolOf([]string{`a = { address = "a.example.com", port = 22.5 }`}), `
		resource "sandfleet_sandbox_profile" "fractions" {
			pool          = sandfleet_host_pool.test.ref
			name          = "fractions"
			runtime       = "gvisor/gvisor@0"
			image         = "image/test@0"
			limits        = { memory_mib = 1.5, disk_mib = 1e30, cpus = 1e-400 }
			warm_per_host = 1 / 3
		}
		resource "sandfleet_sandbox_profile" "kernel" {
			pool    = sandfleet_host_pool.test.ref
			name    = "kernel"
			runtime = "gvisor/gvisor@0"
			image   = "image/test@0"
			limits  = { pids = 2000000 }
			env     = { A = "a\u0000b" }
		}
		resource "sandfleet_gvisor_runtime" "test" {
			pool     = sandfleet_host_pool.test.ref
			source   = { amd64 = null }
			timeouts = { create = "-1m" }
		}
		data "sandfleet_capacity" "test" {
			pool        = sandfleet_host_pool.test.ref
			spare_hosts = 0.5
		}`)
	result.AssertSays(t, `Invalid value for hosts["a"].port`, "Invalid value for limits.memory_mib", "1.5 is not a whole number", "Invalid value for limits.disk_mib",
		"Invalid value for limits.cpus", "Invalid value for warm_per_host", "Invalid value for spare_hosts", "limits.pids", `env["A"]`, "Null Map Value", "timeouts.create")
	if result.Says("provider developer") {
		t.Errorf("an error blames the provider: %s", result)
	}
}
