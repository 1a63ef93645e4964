//go:build linux

// Package plugintest runs terraform-plugin-testing's cases on the harness. It
// is apart from package harness because it doubles the time to link a test.
package plugintest

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"testing"

	"github.com/hashicorp/terraform-plugin-testing/helper/resource"

	"github.com/sandfleet/terraform-provider-sandfleet/test/harness"
)

// launcher gives the tool the empty home that a harness.Workspace has, since
// terraform-plugin-testing passes this process's environment on.
const launcher = `#!/bin/sh
HOME=$PWD/.home TF_CLI_CONFIG_FILE=%q exec %q "$@"
`

var setUp sync.Once

// Run runs a test case against the provider's binary, so that every command
// starts a new provider process, as it does for users. Steps with a Config need
// no terraform block.
func Run(t *testing.T, c resource.TestCase) {
	t.Helper()
	script := fmt.Sprintf(launcher, harness.CLIConfig(t), harness.Tool(t))
	setUp.Do(func() {
		// The lab's temporary directory goes with the lab.
		dir, err := os.MkdirTemp("", "launcher") //nolint:usetesting // outlives this test
		if err != nil {
			t.Fatal(err)
		}
		path := filepath.Join(dir, "terraform")
		if err := os.WriteFile(path, []byte(script), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.Setenv("TF_ACC_TERRAFORM_PATH", path); err != nil { //nolint:usetesting // t.Setenv forbids t.Parallel
			t.Fatal(err)
		}
	})
	c.IsUnitTest = true // the lab decides whether the test can run, not TF_ACC
	for i, step := range c.Steps {
		if step.Config != "" {
			c.Steps[i].ExternalProviders = map[string]resource.ExternalProvider{"sandfleet": {Source: "sandfleet/sandfleet"}}
		}
	}
	// The tool is killed when the thread that started it ends, and the lab ends
	// the threads that it has taken into a namespace.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	resource.Test(t, c)
}
