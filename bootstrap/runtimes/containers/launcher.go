//go:build linux

package containers

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/layout"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/store"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/runtimes/containers/config"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

const settingsName = "settings.json"

// A launcher is the directory through which one engine runs one runtime.
type launcher struct {
	runtime string
	engine  spec.Engine
}

// settings say how a launcher runs new containers.
type settings struct {
	Format   int    `json:"format"`
	Bundle   string `json:"bundle"`
	Platform string `json:"platform"`
	Policy   string `json:"policy,omitempty"`
	// Ingress and ClusterDomain are for pods under Policy.
	Ingress       []netip.Prefix `json:"ingress_cidrs,omitempty"`
	ClusterDomain string         `json:"cluster_domain,omitempty"`
}

// launchers lists those that are on the host.
func launchers() []launcher {
	dirs, _ := os.ReadDir(layout.Launchers) // absent unless something was registered
	var all []launcher
	for _, dir := range dirs {
		if engine, runtime, ok := strings.Cut(dir.Name(), "."); ok {
			all = append(all, launcher{runtime, spec.Engine(engine)})
		}
	}
	return all
}

func (l launcher) id() string { return string(l.engine) + "." + l.runtime }

func (l launcher) path(name string) string { return filepath.Join(layout.Launchers, l.id(), name) }

// program is what the engine's configuration names.
func (l launcher) program() string {
	if l.engine == spec.Containerd {
		return l.path(spec.GVisorShim)
	}
	return l.path("runsc")
}

func (l launcher) entry(name string) config.Entry {
	return config.Entry{Name: name, Program: l.program(), Options: l.path("shim.toml")}
}

type launcherFile struct {
	path string
	data []byte
	mode fs.FileMode
}

// files lists what install writes. Podman cannot give a runtime arguments, so
// a script does; the runtime's name is a valid one, and so a plain word.
func (l launcher) files(s settings) []launcherFile {
	encoded, _ := json.Marshal(s)
	files := []launcherFile{
		{l.path(settingsName), encoded, 0o644},
		{l.path("runsc"), fmt.Appendf(nil, "#!/bin/sh\nexec %s agent runsc %s '%s' \"$@\"\n", layout.Agent, l.engine, l.runtime), 0o755},
	}
	if l.engine == spec.Containerd {
		files = append(files, launcherFile{l.entry("").Options, fmt.Appendf(nil, "binary_name = %q\n", l.path("runsc")), 0o644})
	}
	return files
}

func (f launcherFile) intact() bool {
	data, readErr := os.ReadFile(f.path)
	info, err := os.Stat(f.path)
	return readErr == nil && err == nil && info.Mode() == f.mode && bytes.Equal(data, f.data)
}

func (l launcher) install(s settings) error {
	if err := spec.CheckName(l.runtime); err != nil {
		return err
	}
	if l.engine == spec.Containerd {
		shim := filepath.Join(s.Bundle, spec.GVisorShim)
		if !exists(shim) {
			return spec.Fail("find the shim", errors.New("the release has no "+spec.GVisorShim),
				"Install from upstream's archive, or give the shim beside a loose runsc in shim.")
		}
		if err := store.Link(shim, l.program()); err != nil {
			return err
		}
	}
	for _, file := range l.files(s) {
		if file.intact() {
			continue
		}
		if err := store.WriteFile(file.path, file.data, file.mode); err != nil {
			return err
		}
	}
	return nil
}

// linkSidecars shows containerd's shim the helper programs of the release that
// is about to start a pod. The shim looks for them beside the runsc that it calls,
// and will not kill a stuck sandbox whose program it does not find among them.
func (l launcher) linkSidecars(bundle string) error {
	const sidecars = "gvisor-bin"
	if l.engine != spec.Containerd || !exists(filepath.Join(bundle, sidecars)) {
		return nil
	}
	return store.Link(filepath.Join(bundle, sidecars), l.path(sidecars))
}

func (l launcher) differences(s settings) []string {
	var differences []string
	for _, file := range l.files(s) {
		if !file.intact() {
			differences = append(differences, file.path+" is missing or has changed")
		}
	}
	if l.engine == spec.Containerd && !store.LinksTo(filepath.Join(s.Bundle, spec.GVisorShim), l.program()) {
		differences = append(differences, l.program()+" is missing or has changed")
	}
	return differences
}

// remove stops the launcher from creating containers. The rest of it stays as
// long as some are running, because the engine needs it to end them.
func (l launcher) remove() error {
	if err := store.Remove(l.path(settingsName)); err != nil {
		return err
	}
	if slices.ContainsFunc(containers(), func(c container) bool { return c.Launcher == l.id() }) {
		return nil
	}
	return os.RemoveAll(l.path(""))
}

func (l launcher) settings() (settings, error) {
	var s settings
	err := store.ReadJSON(l.path(settingsName), &s)
	if errors.Is(err, fs.ErrNotExist) {
		return s, fmt.Errorf("gVisor runtime %q is no longer registered with %s", l.runtime, l.engine)
	}
	return s, err
}
