//go:build linux

package containers

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/runtimes/containers/config"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
	"github.com/sandfleet/terraform-provider-sandfleet/test/layouttest"
)

// movedDocker reads its configuration from another place.
type movedDocker struct {
	docker
	path string
}

func (d movedDocker) file() configFile { return configFile{d.path, config.Docker{}} }

func TestRefusedRemovalLeavesTheDefaultRuntimeWorking(t *testing.T) {
	layouttest.Root(t)
	l, s := launcher{"gvisor", spec.Docker}, settings{Format: spec.Format, Platform: "systrap"}
	engine := movedDocker{path: filepath.Join(t.TempDir(), "daemon.json")}
	text := fmt.Appendf(nil, `{"default-runtime": "runsc", "runtimes": {"runsc": {"path": %q}}}`, l.program())
	if err := errors.Join(l.install(s), os.WriteFile(engine.path, text, 0o600)); err != nil {
		t.Fatal(err)
	}

	if err := unregister(t.Context(), engine, l); !errors.Is(err, config.ErrDefault) {
		t.Fatalf("got %v, want ErrDefault", err)
	}
	if differences := l.differences(s); differences != nil {
		t.Errorf("the launcher was not left alone: %q", differences)
	}
}

func TestADanglingLinkIsNotReplaced(t *testing.T) {
	layouttest.Root(t)
	file := configFile{filepath.Join(t.TempDir(), "daemon.json"), config.Docker{}}
	if err := os.Symlink("managed-elsewhere.json", file.path); err != nil {
		t.Fatal(err)
	}
	err := file.write([]byte(`{"debug": true}`))
	if target, _ := os.Readlink(file.path); err == nil || target != "managed-elsewhere.json" {
		t.Errorf("got %v, and the link leads to %q", err, target)
	}
}
