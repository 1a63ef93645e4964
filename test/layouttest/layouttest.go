// Package layouttest gives a test a host of its own, in a temporary directory.
package layouttest

import (
	"os"
	"testing"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/layout"
)

// Root moves the agent's places into a new directory until the test ends, and
// returns that directory. The places belong to the process, so the test cannot
// be parallel.
func Root(t testing.TB) string {
	t.Helper()
	// t.TempDir holds the test's name, which is too long for a socket's path.
	root, err := os.MkdirTemp("", "host") //nolint:usetesting // see above
	if err != nil {
		t.Fatal(err)
	}
	t.Setenv("SANDFLEET_TEST_ROOT", root) // panics in a parallel test
	layout.SetRoot(root)
	t.Cleanup(func() {
		layout.SetRoot("")
		if err := os.RemoveAll(root); err != nil {
			t.Error(err)
		}
	})
	return root
}
