//go:build linux

package pool

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
	"testing/fstest"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/layout"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/store"
	"github.com/sandfleet/terraform-provider-sandfleet/test/layouttest"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestALinkedDirectoryKeepsTheOwnersFiles(t *testing.T) {
	for name, join := range map[string]func(disk string) error{
		"after a join": func(disk string) error {
			must(t, makeDirectories())
			return store.WriteFile(disk+"/of-a-later-release/file", nil, 0o600)
		},
		"after a join that failed early": func(string) error { return nil },
		"with a note of format 1": func(disk string) error {
			must(t, store.WriteFile(disk+"/of-a-later-release/file", nil, 0o600))
			return os.WriteFile(disk+"/.sandfleet-owners-files.json", []byte(`{"format":1,"names":["backups"]}`), 0o600)
		},
	} {
		t.Run(name, func(t *testing.T) {
			layouttest.Root(t)
			disk := t.TempDir()
			must(t, os.RemoveAll(layout.Data))
			must(t, os.MkdirAll(filepath.Dir(layout.Data), 0o755))
			must(t, os.Symlink(disk, layout.Data))
			must(t, store.WriteFile(disk+"/backups/file", nil, 0o600))
			must(t, store.WriteFile(layout.Intent, nil, 0o600))
			must(t, join(disk))

			must(t, removeDirectories())
			must(t, removeDirectories())
			if left, err := entries(layout.Data); !slices.Equal(left, []string{"backups"}) {
				t.Errorf("the link leads to %q (%v), want the owner's backups alone", left, err)
			}
		})
	}
}

func TestAPlainDirectoryKeepsTheOwnersFiles(t *testing.T) {
	layouttest.Root(t)
	must(t, store.WriteFile(layout.Programs+"/README.md", nil, 0o600))
	must(t, makeDirectories())
	for _, dir := range []string{layout.Agents, layout.Snapshots, layout.Credentials, layout.Inspection, layout.API(), layout.InspectionRun} {
		must(t, store.WriteFile(dir+"/file", nil, 0o600))
	}

	must(t, removeDirectories())
	if left, err := entries(layout.Programs); !slices.Equal(left, []string{"README.md"}) {
		t.Errorf("%s has %q (%v), want the owner's file alone", layout.Programs, left, err)
	}
	for _, dir := range []string{layout.Data, layout.Run} {
		if _, err := os.Stat(dir); err == nil {
			t.Errorf("%s is still there", dir)
		}
	}
}

func TestSudosPathIsRead(t *testing.T) {
	for text, want := range map[string]bool{
		"Defaults    secure_path = /sbin:/bin:/usr/sbin:/usr/bin\n":                   true,
		"Defaults env_reset, secure_path=\"/usr/sbin:/usr/bin\"\r\n":                  true,
		"Defaults:ops secure_path=/usr/bin\n":                                         true,
		"Defaults\tsecure_path=\"/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin\"": false,
		"# Defaults secure_path = /usr/bin\n":                                         false,
		"Defaults !secure_path\n":                                                     false,
	} {
		layouttest.Root(t)
		must(t, store.WriteFile(filepath.Dir(layout.Sudoers[1])+"/site", []byte(text), 0o600))
		if got := sudoMissesCommand(); got != want {
			t.Errorf("%q: got %v, want %v", text, got, want)
		}
	}
}

func TestMissingControllersAreFoundInBothVersions(t *testing.T) {
	for name, top := range map[string]fstest.MapFS{
		"version 1": {"cpu/cgroup.procs": {}, "pids/cgroup.procs": {}, "unified/cgroup.controllers": {}},
		"version 2": {"cgroup.controllers": {Data: []byte("cpuset cpu io pids\n")}},
	} {
		if got := missingControllers(top); !slices.Equal(got, []string{"memory"}) {
			t.Errorf("%s: got %q, want memory", name, got)
		}
	}
}
