//go:build linux

// Package drivertest holds a runtime's driver to the contract for snapshots, on
// real machines. It calls the driver itself, so it must run on the host: [Run]
// copies the test's own binary there, and [Main] takes over in that copy.
package drivertest

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/cgroup"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/store"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/runtimes/machine"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

const (
	runtimeVariable = "SANDFLEET_DRIVERTEST"
	unit            = "drivertest.service"
	program         = "/var/tmp/drivertest"
)

// A Host runs commands as root.
type Host interface {
	Command(argv ...string) *exec.Cmd
}

// Run tests one runtime of a host, given as KIND/NAME. The host must also have
// busybox as the image "test". It returns what the tests printed.
func Run(t *testing.T, host Host, runtime string) string {
	t.Helper()
	self, err := os.Open("/proc/self/exe")
	must(t, err)
	defer self.Close()
	// The verdict is the last line of the log. In a container with cgroup v1, systemd may
	// not be told that the unit has emptied, and then reports that stopping it timed out.
	cmd := host.Command("sh", "-ec", `trap "rm $0" EXIT; cat >$0; chmod +x $0; rm -f $0.log
		systemd-run --quiet --collect --unit=$1 -p Type=oneshot -p Delegate=yes -p TimeoutStopSec=2 -p StandardOutput=file:$0.log --setenv=$2 $0 -test.v || true
		cat $0.log; rm $0.log`, program, unit, runtimeVariable+"="+runtime)
	cmd.Stdin = self
	said, err := cmd.CombinedOutput()
	if t.Logf("on the host:\n%s", said); err != nil || !strings.Contains(string(said), "\nPASS\n") {
		t.Errorf("the driver's tests failed: %v", err)
	}
	return string(said)
}

// Main must come first in the TestMain of a package that calls Run. In the copy
// on the host it runs the tests and exits, and elsewhere it returns at once.
func Main(drivers machine.Drivers) {
	kind, name, onHost := strings.Cut(os.Getenv(runtimeVariable), "/")
	if !onHost {
		return
	}
	testing.Main(func(_, _ string) (bool, error) { return true, nil }, []testing.InternalTest{{Name: "Snapshots", F: func(t *testing.T) {
		newRig(t, drivers[spec.Kind(kind)], spec.Kind(kind), name).testSnapshots(t)
	}}}, nil, nil)
}

// A rig starts machines of one runtime. They share a cgroup.
type rig struct {
	driver interface {
		machine.Driver
		machine.Snapshotter
	}
	runtime           spec.Record
	imageDir, mounted string
	group             *cgroup.Group
	guests            atomic.Int32
}

func newRig(t *testing.T, driver machine.Driver, kind spec.Kind, name string) *rig {
	t.Helper()
	r := &rig{mounted: tempDir(t)}
	r.driver = driver.(interface {
		machine.Driver
		machine.Snapshotter
	})
	image, err := store.Record(spec.KindImage, "test")
	must(t, err)
	r.imageDir = image.Outputs["dir"]
	r.runtime, err = store.Record(kind, name)
	must(t, err)
	r.group, err = cgroup.Create(unit, cgroup.Limits{MemoryBytes: 1 << 30, Tasks: 4096})
	must(t, err)
	must(t, os.Chmod(r.mounted, 0o755))
	must(t, os.WriteFile(filepath.Join(r.mounted, "file"), []byte("mounted"), 0o644))
	return r
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
