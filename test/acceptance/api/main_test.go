//go:build linux

// Package api_test drives a pool's API as its users do: with E2B's own SDKs, a
// framework and a browser, on a client machine in the lab, through HAProxy.
package api_test

import (
	"fmt"
	"log"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
	"github.com/sandfleet/terraform-provider-sandfleet/test/apitest"
	"github.com/sandfleet/terraform-provider-sandfleet/test/exampleimage"
	"github.com/sandfleet/terraform-provider-sandfleet/test/harness"
	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
	"github.com/sandfleet/terraform-provider-sandfleet/test/sdktest"
)

const (
	domain  = "sandboxes.example.com"
	example = "../../../examples/code-interpreter/"
	address = "sandfleet_api.test"
)

// clientLayer has Chromium and Playwright from the browser example. The OpenAI
// Agents SDK pins e2b 2.31.0, so one environment has both.
var clientLayer = lab.Layer{Name: "sdks", Packages: []string{"haproxy", "libnss3-tools"}, Script: `
chroot "$ROOT" sh -ec '
python3 -m venv --system-site-packages /opt/newest && /opt/newest/bin/pip install --no-cache-dir e2b e2b-code-interpreter websockets
python3 -m venv /opt/pinned && /opt/pinned/bin/pip install --no-cache-dir e2b==2.31.0 "openai-agents[e2b]" websockets'
npm install --prefix "$ROOT/sdk" --ignore-scripts --no-audit --no-fund e2b @e2b/code-interpreter`}.On(exampleimage.Layer("browser"))

// hostLayer has what sandboxes mount in place of the example's image.
var hostLayer = lab.Layer{Name: "interpreter", Packages: []string{"curl", "git", "python3-pip"}, Script: `
chroot "$ROOT" pip install --no-cache-dir --break-system-packages ` + strings.Join(strings.Fields(read(example+"requirements.txt")), " ")}

func TestMain(m *testing.M) { harness.Main(m, clientLayer, hostLayer) }

func read(path string) string {
	text, err := os.ReadFile(path)
	if err != nil {
		log.Fatal(err)
	}
	return string(text)
}

// world is three hosts behind a load balancer, which runs on the client's machine.
type world struct {
	hosts  []*lab.Host
	client *lab.Host
	tf     *harness.Workspace
	// fleet is the configuration without the pool and the API.
	fleet string
	// key is the team's, and otherKey that of another tenant.
	key, otherKey      string
	env, envWithoutDNS map[string]string
	authorities        string
	sites              []string
}

func TestAPI(t *testing.T) {
	w := newWorld(t)
	t.Run("clients", func(t *testing.T) {
		const newest, pinned = "/opt/newest/bin/python", "/opt/pinned/bin/python"
		// These cover each kind of call whose address depends on DNS.
		addressed := []string{"Commands.test_streaming_stdin_and_reconnect", "Files.test_round_trip", "Files.test_signed_urls", "Ports"}
		for name, c := range map[string]struct {
			env     map[string]string
			command []string
		}{
			"python":                    {w.env, []string{newest, "sdk.py"}},
			"python without DNS":        {w.envWithoutDNS, append([]string{newest, "sdk.py"}, addressed...)},
			"python 2.31.0":             {w.env, []string{pinned, "sdk.py"}},
			"python 2.31.0 without DNS": {w.envWithoutDNS, append([]string{pinned, "sdk.py"}, addressed...)},
			"javascript":                {w.env, []string{"node", "sdk.mjs"}},
			"javascript without DNS":    {w.envWithoutDNS, []string{"node", "sdk.mjs"}},
			"interpreter":               {w.envWithoutDNS, []string{newest, "interpreter.py"}},
			"interpreter 2.8.1":         {w.env, []string{pinned, "interpreter.py"}},
			"framework":                 {w.env, []string{pinned, "agent.py"}},
			"preview":                   {w.env, []string{newest, "preview.py"}},
		} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				w.runClient(t, c.env, c.command...)
			})
		}
	})
	t.Run("access", w.testAccess)
	t.Run("pool", w.testPool)
	t.Run("resource", w.testResource)
}

func newWorld(t *testing.T) *world {
	w := &world{key: spec.NewKey(), otherKey: spec.NewKey(), hosts: lab.NewHosts(t, 3, hostLayer, lab.CPUs(2)), client: lab.NewHost(t, clientLayer)}
	for _, name := range []string{"allowed", "other", "forbidden"} {
		server := lab.NewServer(t, name+".example.com")
		server.HTTP(t, 80, nil)
		w.sites = append(w.sites, server.Name)
	}
	lab.NewServer(t, "git.example.com").HTTPS(t, 443, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, "%x", r.Header.Get("X-Token")) // the gateway would blank a plain echo
	}))
	w.fleet = harness.Provider(t) + harness.GVisor(t) + harness.Policy(fmt.Sprintf(`allow = [{ domains = [%q, %q], ports = [80] }]`, w.sites[0], w.sites[1]),
		`requests = [{ domains = ["git.example.com"], methods = ["GET"], paths = ["/**"] }]`) +
		harness.ImageFrom(lab.SaveImage(t, lab.Busybox(t, map[string]string{
			"/etc/passwd": "root:x:0:0::/root:/bin/sh\nuser:x:1000:1000::/home/user:/bin/sh\n", "/etc/group": "root:x:0:\nuser:x:1000:\n",
			"/bin/bash": "#!/bin/sh\nPATH=/usr/bin:/bin exec /usr/bin/bash \"$@\"\n", "/opt/interpreter/server.py": read(example + "server.py"),
		}))) + fmt.Sprintf(read("testdata/fleet.hcl"), spec.KeyDigest(w.key), spec.KeyDigest(w.otherKey))
	w.tf = harness.New(t, w.fleet, pool(w.entries("a", "b", "c")), api())
	if result := w.tf.Apply(t); result.Says("cannot reach the API") || result.Says("proved only") {
		t.Errorf("%s", result)
	}
	w.tf.Output(t, "env", &w.env)
	w.tf.Output(t, "env_without_dns", &w.envWithoutDNS)
	w.tf.Output(t, "ca_certificates", &w.authorities)

	lab.DNS(t).Set(t, "*."+domain, w.client.Address)
	w.client.WriteFile(t, "/sdk/ca.pem", w.authorities, 0o644)
	scripts, _ := filepath.Glob("testdata/*")
	for _, script := range scripts {
		w.client.WriteFile(t, "/sdk/"+filepath.Base(script), read(script), 0o644)
	}
	w.client.WriteFile(t, "/etc/haproxy/haproxy.cfg", w.balancer(t), 0o644)
	w.client.Run(t, "systemd-run haproxy -db -f /etc/haproxy/haproxy.cfg")
	lab.Eventually(t, func() error { return w.through(w.client).Call(t, "GET /v2/sandboxes", "").Want(200) })
	return w
}

// balancer returns the guide's HAProxy configuration, with the lab's addresses.
func (w *world) balancer(t *testing.T) string {
	_, rest, _ := strings.Cut(read("../../../templates/guides/api.md"), "```haproxy\n")
	config, _, found := strings.Cut(rest, "```")
	if !found {
		t.Fatal("the guide has no HAProxy configuration")
	}
	return strings.NewReplacer("192.0.2.11", w.hosts[0].Address, "192.0.2.12", w.hosts[1].Address, "192.0.2.13", w.hosts[2].Address).Replace(config)
}

func (w *world) entries(names ...string) (entries []string) {
	for i, name := range names {
		// Only the second host has the interpreter, so most creates of it find their host by asking.
		entries = append(entries, name+" = "+harness.Host(w.hosts[i], fmt.Sprintf(`labels = { interpreter = %q }`, []string{"no", "yes", "no"}[i])))
	}
	return entries
}

func pool(entries []string) string {
	return harness.PoolOf(entries, "reserve = { cpus = 0, memory_mib = 0 }", "rollout = { batch_percent = 100 }")
}

func api(extra ...string) string {
	return fmt.Sprintf(`resource "sandfleet_api" "test" {
  pool            = sandfleet_host_pool.test.ref
  domain          = %q
  default_profile = sandfleet_sandbox_profile.test["python"].ref
  %s
}
`, domain, strings.Join(extra, "\n"))
}

// through returns the team's client for the API on one machine.
func (w *world) through(host *lab.Host) apitest.Client {
	return apitest.NewClient(host.Address+":443", domain, w.authorities, w.key)
}

func (w *world) runClient(t *testing.T, env map[string]string, command ...string) {
	client := sdktest.Client{Env: env, Key: w.key, Authorities: "/sdk/ca.pem"}
	cmd := w.client.Command(append([]string{"timeout", "10m", "env", "-C", "/sdk"}, command...)...)
	cmd.Env = append(append(cmd.Env, client.Environment()...), "OTHER_KEY="+w.otherKey, "SITES="+strings.Join(w.sites, " "))
	if result := lab.Capture(t, cmd); result.Code != 0 {
		t.Errorf("%s", result)
	} else {
		t.Log(result.Stdout)
	}
}
