//go:build linux

// Package upgrade_test applies fleets with a released provider, built from the
// repository's history, and then with this one.
package upgrade_test

import (
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/sandfleet/terraform-provider-sandfleet/test/cache"
	"github.com/sandfleet/terraform-provider-sandfleet/test/harness"
	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
)

// release is the commit that these tests upgrade from.
const release = "b0696bf"

// releaseVariable carries the release's plugin directory into the lab.
const releaseVariable = "SANDFLEET_TEST_RELEASE"

func TestMain(m *testing.M) {
	// The lab has no network to build with.
	if !lab.Entered() && os.Geteuid() == 0 {
		dir, err := cache.Dir(cache.Key("release", release, runtime.Version()), installRelease)
		if err == nil {
			err = os.Setenv(releaseVariable, dir)
		}
		if err != nil {
			log.Fatal(err)
		}
	}
	harness.Main(m, lab.Engines, lab.OldGVisor)
}

// installRelease builds the release as its README says.
func installRelease(dir string) error {
	const script = `git -C ../../.. archive --prefix=source/ -o "$1/source.tar" "$0"
		cd "$1"; tar -xf source.tar
		make -C source install PLUGIN_DIR="$1" AGENTS="$2" VERSION=0.1.0
		rm -r source source.tar`
	if out, err := exec.Command("sh", "-ec", script, release, dir, runtime.GOARCH).CombinedOutput(); err != nil {
		return fmt.Errorf("build commit %s (a shallow clone needs `git fetch --unshallow`): %w\n%s", release, err, out)
	}
	return nil
}

// released returns a workspace that runs the released provider.
func released(t *testing.T, parts ...string) *harness.Workspace {
	t.Helper()
	tf := harness.NewEmpty(t)
	tf.Env = []string{"TF_CLI_CONFIG_FILE=" + tf.WriteFile(t, "~/released.tfrc", harness.MirrorConfig(os.Getenv(releaseVariable)))}
	tf.WriteFile(t, "versions.tf", harness.RequiredProviders)
	tf.Write(t, parts...)
	tf.Init(t)
	return tf
}

// switchProvider makes a workspace run this checkout's provider.
func switchProvider(t *testing.T, tf *harness.Workspace) {
	t.Helper()
	tf.Env = nil
	if err := os.Remove(filepath.Join(tf.Dir, ".terraform.lock.hcl")); err != nil {
		t.Fatal(err)
	}
	tf.Init(t)
}

// oldGVisor is the runtime that the release was tested with.
func oldGVisor(t *testing.T, extra string) string {
	t.Helper()
	return fmt.Sprintf("resource \"sandfleet_gvisor_runtime\" \"test\" {\n  pool = sandfleet_host_pool.test.ref\n  source = %s\n  %s\n}\n",
		harness.Upload(lab.OldGVisor.File(t, lab.GVisorZstd)), extra)
}

// assertPrints runs each command on the host, and looks for a phrase in its output.
func assertPrints(t *testing.T, host *lab.Host, phrases map[string]string) {
	t.Helper()
	for command, want := range phrases {
		if result := host.Exec(t, command); !strings.Contains(result.Stdout+result.Stderr, want) {
			t.Errorf("%s: want %q in %s", command, want, result)
		}
	}
}
