//go:build linux

package pool

import (
	"testing"

	"github.com/sandfleet/terraform-provider-sandfleet/test/harness"
)

func TestBadInputFailsAtPlan(t *testing.T) {
	t.Parallel()
	tf := harness.New(t, `
		resource "sandfleet_host_pool" "bad" {
			name            = "My Pool; reboot"
			hosts           = { a = { address = "ssh://a.example.com", port = 70000, host_key = "ssh-ed25519 nonsense" } }
			access          = { group = "-r root" }
			rollout         = { batch_percent = 0, drain_timeout = "soon" }
			network         = { subnet = "10.0.0.1/33" }
			proxy           = "http://user:password@proxy.example.com"
			ca_certificates = "ca.pem"
		}
		resource "sandfleet_sandbox_profile" "bad" {
			pool    = sandfleet_host_pool.good.ref
			name    = "../etc"
			runtime = "image/python@0123"
			image   = "python"
			limits  = { memory_mib = 1, max_lifetime = "10" }
			mounts  = [{ source = "data", target = "/proc/data" }, { source = "/srv", target = "/tmp/" }]
		}
		resource "sandfleet_host_pool" "good" {
			name  = "good"
			hosts = {}
		}`)
	tf.PlanFails(t,
		`"My Pool; reboot" is not a valid name`, `hosts["a"].address`, `hosts["a"].port`, `hosts["a"].host_key`, "access.group",
		"rollout.batch_percent", `"soon" is not a positive duration`, "network.subnet", "the URL holds credentials", `use file("ca.pem")`,
		`"../etc" is not a valid name`, `this is the ref of image "python": pass that of a runtime`, "pass the resource's ref attribute, not its name",
		"limits.memory_mib", "limits.max_lifetime", "mounts[0].source", "/proc belongs to the sandbox itself", "/tmp must stay writable")

	tf.Write(t, harness.PoolOf([]string{`a = { address = "a.example.com" }`, `b = { address = " A.example.com" }`}))
	tf.PlanFails(t, `Hosts "a" and "b" have the same address and port`)
}

// Terraform hands a provider unknown values at any depth, and plans again with
// the real ones. An empty pool needs no host to show that both plans agree.
func TestUnknownArguments(t *testing.T) {
	t.Parallel()
	tf := harness.New(t, `
		resource "terraform_data" "late" {
			input = {
				name    = "test"
				hosts   = {}
				bastion = { address = "jump.example.com" }
				reserve = { cpus = 0.1 }
				rollout = { batch_percent = 10 }
				network = { subnet = "10.99.0.0/20" }
				limits  = { cpus = 0.1 }
			}
		}
		resource "sandfleet_host_pool" "test" {
			name    = terraform_data.late.output.name
			hosts   = terraform_data.late.output.hosts
			bastion = terraform_data.late.output.name == "test" ? null : terraform_data.late.output.bastion
			reserve = terraform_data.late.output.reserve
			rollout = terraform_data.late.output.rollout
			network = terraform_data.late.output.network
		}
		resource "sandfleet_sandbox_profile" "test" {
			pool    = sandfleet_host_pool.test.ref
			name    = terraform_data.late.output.name
			runtime = "gvisor/default@0"
			image   = "image/test@0"
			limits  = terraform_data.late.output.limits
		}`)
	tf.Apply(t)
	tf.AssertAttributes(t, pool, map[string]string{"capacity.hosts": "0", "ref.name": "test"})
	tf.AssertEmptyPlan(t)
}

// Every variable is unknown during validation, and so is another resource's output.
func TestElementsThatAreUnknownAsAWhole(t *testing.T) {
	t.Parallel()
	tf := harness.New(t, `
		resource "terraform_data" "late" {
			input = {
				host  = { address = "a.example.com" }
				login = { username = "ci", password = "secret" }
				file  = { url = "https://mirror.example.com/file", checksum = sha256("file") }
				extra = { content = "text" }
				rule  = { domains = ["packages.example.com"] }
				mount = { source = "/srv/data", target = "/data" }
			}
		}
		locals { late = terraform_data.late.output }
		provider "sandfleet" {
			registry_auth = { "registry.example.com" = local.late.login }
		}`,
		harness.PoolOf([]string{"a = local.late.host"}), `
		resource "sandfleet_gvisor_runtime" "test" {
			pool   = sandfleet_host_pool.test.ref
			source = { amd64 = local.late.file }
		}
		resource "sandfleet_rootfs_image" "test" {
			pool   = sandfleet_host_pool.test.ref
			name   = "test"
			source = { amd64 = local.late.file }
			files  = { "/extra" = local.late.extra }
		}`,
		harness.Policy("allow = [local.late.rule]"), harness.Profile("mounts = [local.late.mount]"))
	planTouches(t, tf, allOfNewPool("a"))
}
