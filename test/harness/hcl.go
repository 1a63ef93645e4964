//go:build linux

package harness

import (
	"fmt"
	"runtime"
	"strings"

	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
)

// RequiredProviders is the terraform block of every configuration.
const RequiredProviders = `terraform {
  required_providers {
    sandfleet = { source = "sandfleet/sandfleet" }
  }
}
`

// The functions below write blocks that fit together. Each resource is called
// "test", and extra arguments are added to its block line by line.

// Provider logs in as [lab.Login].
func Provider(t lab.T, extra ...string) string {
	t.Helper()
	return block(`provider "sandfleet"`, extra, fmt.Sprintf("ssh = { user = %q, private_key_file = %q }", lab.Login, lab.ClientKey(t).File))
}

// Pool calls its hosts a, b, c and so on.
func Pool(hosts []*lab.Host, extra ...string) string {
	entries := make([]string, len(hosts))
	for i, host := range hosts {
		entries[i] = HostName(i) + " = " + Host(host)
	}
	return PoolOf(entries, extra...)
}

// PoolOf takes the entries of the hosts map: "a = " + Host(host, "drain = true").
func PoolOf(entries []string, extra ...string) string {
	return block(`resource "sandfleet_host_pool" "test"`, extra, `name = "test"`, "hosts = {\n    "+strings.Join(entries, "\n    ")+"\n  }")
}

// HostName is the name that [Pool] gives to the host at an index.
func HostName(index int) string {
	const letters = 26
	return strings.Repeat("z", index/letters) + string(rune('a'+index%letters))
}

// Host is an object with the host's address and key.
func Host(host *lab.Host, extra ...string) string {
	return "{ " + strings.Join(append([]string{fmt.Sprintf("address = %q, host_key = %q", host.Address, host.HostKey)}, extra...), ", ") + " }"
}

// GVisor uploads the lab's runsc.
func GVisor(t lab.T, extra ...string) string {
	t.Helper()
	return block(`resource "sandfleet_gvisor_runtime" "test"`, extra, inPool, "source = "+Upload(lab.GVisorFile(t, lab.GVisorZstd)))
}

// Bubblewrap uses the bwrap of a host with [lab.Bubblewrap].
func Bubblewrap(extra ...string) string {
	return block(`resource "sandfleet_bubblewrap_runtime" "test"`, extra, inPool)
}

// Image uploads [lab.Busybox].
func Image(t lab.T, extra ...string) string {
	t.Helper()
	return ImageFrom(lab.SaveImage(t, lab.Busybox(t)), extra...)
}

// ImageFrom uploads a local archive.
func ImageFrom(path string, extra ...string) string {
	return block(`resource "sandfleet_rootfs_image" "test"`, extra, inPool, `name = "test"`, "source = "+Upload(path))
}

// Policy allows only what the extra arguments do.
func Policy(extra ...string) string {
	return block(`resource "sandfleet_egress_policy" "test"`, extra, inPool, `name = "test"`)
}

// Profile joins GVisor and Image. It has no network without [WithPolicy].
func Profile(extra ...string) string {
	return NamedProfile("test", "sandfleet_gvisor_runtime.test", extra...)
}

// NamedProfile joins the runtime at an address and Image.
func NamedProfile(name, runtime string, extra ...string) string {
	return block(fmt.Sprintf(`resource "sandfleet_sandbox_profile" %q`, name), extra, inPool, fmt.Sprintf("name = %q", name),
		"runtime = "+runtime+".ref", "image = sandfleet_rootfs_image.test.ref")
}

// WithPolicy is the argument that puts a Profile under the Policy.
const WithPolicy = "egress_policy = sandfleet_egress_policy.test.ref"

// Upload is an artifact for the lab's architecture, from a local file.
func Upload(path string) string { return fmt.Sprintf("{ %s = { path = %q } }", runtime.GOARCH, path) }

const inPool = "pool = sandfleet_host_pool.test.ref"

func block(header string, extra []string, arguments ...string) string {
	return header + " {\n  " + strings.Join(append(arguments, extra...), "\n  ") + "\n}\n"
}
