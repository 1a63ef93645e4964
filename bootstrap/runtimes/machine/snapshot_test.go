//go:build linux

package machine

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// format1 is a sample of what a release has stored. Never change it.
const format1 = `{"format":1,"content":"memory",
"runtime":{"format":1,"kind":"gvisor","name":"gvisor","hash":"1","token":"t","uses":["/opt/sandfleet/runtimes/gvisor-1"]},
"image_dir":"/var/lib/sandfleet/images/1","memory_mib":250,"disk_mib":64,"mounts":["/data"],"network":true}`

func readSample(t *testing.T, text string) (Snapshot, error) {
	t.Helper()
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "machine.json"), []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return ReadSnapshot(dir)
}

func TestWhatFitsASnapshot(t *testing.T) {
	memory, err := readSample(t, format1)
	if err != nil {
		t.Fatal(err)
	}
	files := memory
	files.Content = Files
	for _, c := range []struct {
		change    func(*Config)
		want      string
		filesFits bool
	}{
		{func(*Config) {}, "", true},
		{func(c *Config) { c.Runtime.Hash, c.Limits.MemoryMiB, c.Limits.DiskMiB = "2", 500, 100 }, "", true},
		{func(c *Config) { c.Runtime.Uses = []string{"/opt/sandfleet/runtimes/gvisor-2"} }, "another release", false},
		{func(c *Config) { c.ImageDir = "/var/lib/sandfleet/images/2" }, "another image", false},
		{func(c *Config) { c.Limits.DiskMiB = 63 }, "disk limit of 64 MiB", false},
		{func(c *Config) { c.Limits.MemoryMiB = 200 }, "50 MiB larger", true},
		{func(c *Config) { c.Mounts = nil }, `mounts at ["/data"]`, true},
		{func(c *Config) { c.Link = nil }, "needs an egress policy", true},
		{func(c *Config) { c.AllowRoot = true }, "allow_root = false", true},
	} {
		config := Config{
			Runtime: memory.Runtime, ImageDir: "/var/lib/sandfleet/images/1", Limits: Limits{MemoryMiB: 250, DiskMiB: 64},
			Mounts: []Mount{{Source: "/srv/data", Target: "/data"}}, Link: &Link{},
		}
		c.change(&config)
		if err := memory.Fits(config); (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want %q", err, c.want)
		}
		if err := files.Fits(config); (err == nil) != c.filesFits {
			t.Errorf("in the case of %q, a snapshot of files gave %v", c.want, err)
		}
	}
}

func TestAnUnknownSnapshotIsRefused(t *testing.T) {
	if _, err := readSample(t, strings.Replace(format1, `"format":1`, `"format":2`, 1)); spec.CodeOf(err) != spec.TooNew {
		t.Errorf("a later format gave %v", err)
	}
	for _, text := range []string{"{}", format1[:50], strings.Replace(format1, `"memory"`, `"other"`, 1)} {
		if _, err := readSample(t, text); err == nil || !strings.Contains(err.Error(), "machine.json") {
			t.Errorf("%s gave %v", text, err)
		}
	}
}
