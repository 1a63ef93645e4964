//go:build linux

// Package sdktest runs E2B's real SDKs against a lab's API. It installs them into
// the cache. The scripts run inside the lab, which has no way out.
package sdktest

import (
	_ "embed"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
	"github.com/sandfleet/terraform-provider-sandfleet/test/cache"
	"github.com/sandfleet/terraform-provider-sandfleet/test/harness"
	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
)

//go:embed short.py
var short string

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

// Short checks each kind of call once, with [Python], on a profile whose image is
// [lab.Busybox]. It allows for a slow host.
func (c Client) Short(t lab.T, profile string, runtime spec.Kind) {
	t.Helper()
	python, err := Python()
	if err != nil {
		t.Fatalf("%v", err)
	}
	cmd := exec.Command(python, "-c", short, profile, fmt.Sprint(runtime.Runtime().MemorySnapshots))
	cmd.Env = c.Environment()
	if result := lab.Capture(t, cmd); result.Code != 0 {
		t.Errorf("E2B's SDK: %s", result)
	}
}

// Domain is that of the API in [Resources].
const Domain = "sandboxes.example.com"

// Resources is an API for the pool of package harness, and a tenant with a key
// and the profile at an address. extra is added to the API's arguments.
func Resources(profile, key string, extra ...string) string {
	return fmt.Sprintf(`
resource "sandfleet_api" "test" {
  pool            = sandfleet_host_pool.test.ref
  domain          = %q
  default_profile = %s.ref
  %s
}

resource "sandfleet_tenant" "sdk" {
  pool           = sandfleet_host_pool.test.ref
  name           = "sdk"
  profiles       = [%[2]s.ref]
  api_key_sha256 = [sha256(%[4]q)]
}

output "api_env" { value = sandfleet_api.test.env_without_dns }
output "api_ca_certificates" { value = sandfleet_api.test.ca_certificates }
`, Domain, profile, strings.Join(extra, "\n"), key)
}

// ClientOf returns the client for a workspace where [Resources] have been applied.
func ClientOf(t lab.T, tf *harness.Workspace, key string) Client {
	t.Helper()
	client := Client{Key: key}
	var authorities string
	tf.Output(t, "api_env", &client.Env)
	tf.Output(t, "api_ca_certificates", &authorities)
	client.Authorities = tf.WriteFile(t, "api-ca.pem", authorities)
	return client
}
