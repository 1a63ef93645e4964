//go:build linux

package gvisor

import (
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/runtimes/machine"
)

// The test makes the mount as pinNullNetNS in upstream's runsc/container does.
func TestCleanUnmountsTheGofersNamespace(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("mounting needs root")
	}
	config := machine.Config{Dir: t.TempDir()}
	pin := filepath.Join(config.Dir, "state", "null-netns")
	clean := func(when string) {
		t.Helper()
		if err := (Driver{}).Clean(config); err != nil {
			t.Fatalf("%s: %v", when, err)
		}
	}
	clean("before runsc has run")

	runtime.LockOSThread() // for good, so that the thread's namespace ends with the test
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		t.Fatal(err)
	}
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		t.Fatal(err)
	}
	if err := errors.Join(
		os.Mkdir(filepath.Dir(pin), 0o700),
		os.WriteFile(pin, nil, 0o600),
		unix.Mount("/proc/self/ns/net", pin, "", unix.MS_BIND, ""),
	); err != nil {
		t.Fatal(err)
	}
	if err := os.Remove(pin); !errors.Is(err, unix.EBUSY) {
		t.Fatalf("deleting the mount point gave %v, want EBUSY", err)
	}

	clean("with the mount")
	clean("a second time")
	if err := os.RemoveAll(config.Dir); err != nil {
		t.Errorf("the machine's directory cannot be deleted: %v", err)
	}
}
