//go:build linux

// Package sdktest runs E2B's real SDKs against a lab's API. It installs them into
// the cache. The scripts run inside the lab, which has no way out.
package sdktest

import (
	"embed"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	"github.com/sandfleet/terraform-provider-sandfleet/test/cache"
	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
)

//go:embed scripts
var scripts embed.FS

// Script returns the text of a file in scripts/.
func Script(name string) string {
	text, err := scripts.ReadFile("scripts/" + name)
	if err != nil {
		panic(err)
	}
	return string(text)
}

// Python returns an interpreter for this machine that has the newest SDK. The first
// call needs the machine's network: make it under "if !lab.Entered()".
func Python() (string, error) {
	dir, err := cache.Dir(cache.Key("e2b-sdk", "e2b"), func(staging string) error {
		if exec.Command("python3", "-c", "import ensurepip").Run() != nil {
			if err := lab.Install(map[string]string{"python3-venv": "python3-venv"}); err != nil {
				return err
			}
		}
		fmt.Fprintln(os.Stderr, "lab: installing E2B's Python SDK with pip in "+filepath.Dir(staging))
		out, err := exec.Command("sh", "-ec", `python3 -m venv "$0" && "$0/bin/python" -m pip install --quiet e2b`, staging).CombinedOutput()
		if err != nil {
			return fmt.Errorf("install E2B's SDK: %w\n%s", err, out)
		}
		return nil
	})
	return filepath.Join(dir, "bin/python"), err
}

// Client is what a team is given.
type Client struct {
	// Env is the env or the env_without_dns of a sandfleet_api.
	Env map[string]string
	Key string
	// Authorities is the path of a file with its ca_certificates.
	Authorities string
}

// Environment returns NAME=value entries.
func (c Client) Environment() []string {
	entries := []string{"E2B_API_KEY=" + c.Key, "SSL_CERT_FILE=" + c.Authorities, "NODE_EXTRA_CA_CERTS=" + c.Authorities}
	for _, name := range slices.Sorted(maps.Keys(c.Env)) {
		entries = append(entries, name+"="+c.Env[name])
	}
	return entries
}

// Run runs one of the scripts with [Python], and returns what it prints.
func (c Client) Run(t lab.T, script string, args ...string) string {
	t.Helper()
	lab.Require(t)
	python, err := Python()
	if err != nil {
		t.Fatalf("%v", err)
	}
	cmd := exec.Command(python, append([]string{"-c", Script(script)}, args...)...)
	cmd.Env = c.Environment()
	result := lab.Capture(t, cmd)
	if result.Code != 0 {
		t.Errorf("%s: %s", script, result)
	}
	return result.Stdout
}

// Short checks each kind of call once, on a profile whose image is [lab.Busybox].
// It allows for a slow host.
func (c Client) Short(t lab.T, profile string) {
	t.Helper()
	c.Run(t, "short.py", profile)
}
