//go:build linux

// Package netnstest gives tests network namespaces of their own, with no link
// to the machine's, for what needs a kernel but not a whole lab host.
package netnstest

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/netns"
)

// Namespace is the path of one.
type Namespace string

// New returns an empty namespace. Without root the test is skipped, except in CI.
func New(t *testing.T) Namespace {
	t.Helper()
	if os.Geteuid() != 0 && os.Getenv("CI") != "true" {
		t.Skip("network namespaces need root")
	}
	path := filepath.Join(t.TempDir(), "netns")
	t.Cleanup(func() { _ = netns.Delete(path) })
	if err := netns.Create(path); err != nil {
		t.Fatal(err)
	}
	return Namespace(path)
}

// Do runs f in the namespace, and fails the test if f fails.
func (n Namespace) Do(t *testing.T, f func() error) {
	t.Helper()
	if err := netns.Enter(string(n), f); err != nil {
		t.Fatal(err)
	}
}

// Run runs a shell script in the namespace, and returns its output.
func (n Namespace) Run(t *testing.T, script string) string {
	t.Helper()
	var out []byte
	n.Do(t, func() (err error) {
		if out, err = exec.Command("sh", "-ec", script).CombinedOutput(); err != nil {
			return fmt.Errorf("%s: %w: %s", script, err, out)
		}
		return nil
	})
	return string(out)
}
