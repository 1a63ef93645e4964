//go:build linux

// Package ssh_test holds the provider to one rule, against real sshd: if
// `ssh host` works, so do we. Most tests drive the transport on a shared host;
// those in terraform_test.go go through Terraform.
package ssh_test

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/transport"
	"github.com/sandfleet/terraform-provider-sandfleet/test/harness"
	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
)

func TestMain(m *testing.M) { harness.Main(m, lab.Tools) }

// sshd is one more server on a lab host, with a configuration of its own.
type sshd struct {
	host *lab.Host
	port int
	log  string
}

var lastPort atomic.Int32

func startSSHD(t *testing.T, host *lab.Host, config ...string) sshd {
	t.Helper()
	port := 2200 + int(lastPort.Add(1))
	s := sshd{host, port, fmt.Sprintf("/root/sshd-%d.log", port)}
	path := fmt.Sprintf("/root/sshd-%d.conf", port)
	host.WriteFile(t, path, strings.Join(append(config, "UsePAM yes", "PidFile none", "LogLevel VERBOSE"), "\n")+"\n", 0o600)
	host.Run(t, fmt.Sprintf("/usr/sbin/sshd -f %s -p %d -E %s", path, port, s.log))
	lab.Eventually(t, func() error {
		if s.count("Server listening") < 2 {
			return fmt.Errorf("sshd does not listen on port %d", port)
		}
		return nil
	})
	return s
}

// count says how often the server has logged a text.
func (s sshd) count(text string) int {
	log, _ := os.ReadFile(s.host.Path(s.log))
	return strings.Count(string(log), text)
}

func (s sshd) address() string { return net.JoinHostPort(s.host.Address, strconv.Itoa(s.port)) }

func (s sshd) target() transport.Target {
	target := pinned(s.host)
	target.Port = s.port
	return target
}

func pinned(host *lab.Host) transport.Target {
	return transport.Target{Endpoint: transport.Endpoint{Address: host.Address, HostKey: host.HostKey}}
}

// as logs in as a user with the lab's key.
func as(t *testing.T, user string) transport.Config {
	t.Helper()
	return transport.Config{Host: transport.Credentials{User: user, PrivateKeyFile: lab.ClientKey(t).File}}
}

// newDialer keeps this machine's own SSH files out of a test.
func newDialer(t *testing.T, config transport.Config) *transport.Dialer {
	t.Helper()
	if config.ConfigFile == "" {
		config.ConfigFile = writeFile(t, "IdentityFile none\nUserKnownHostsFile none\nGlobalKnownHostsFile none\n")
	}
	config.ConnectTimeout = cmp.Or(config.ConnectTimeout, time.Minute)
	dialer, err := transport.NewDialer(config)
	must(t, err)
	t.Cleanup(func() { _ = dialer.Close() })
	return dialer
}

func dial(t *testing.T, config transport.Config, target transport.Target) (*transport.Conn, error) {
	t.Helper()
	return newDialer(t, config).Dial(t.Context(), target)
}

func mustDial(t *testing.T, config transport.Config, target transport.Target) *transport.Conn {
	t.Helper()
	conn, err := dial(t, config, target)
	must(t, err)
	return conn
}

// loadAgent is what the provider gives to Install.
func loadAgent(t *testing.T) func(string) ([]byte, string, error) {
	t.Helper()
	path := harness.Agent(t)
	digest := lab.Checksum(t, path)
	return func(string) ([]byte, string, error) {
		binary, err := os.ReadFile(path)
		return binary, digest, err
	}
}

// askReport makes the request that a plan makes.
func askReport(t *testing.T, agent *transport.Agent) error {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://agent"+spec.PathReport, nil)
	must(t, err)
	response, err := agent.RoundTrip(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && !strings.Contains(string(body), `"facts"`) {
		err = fmt.Errorf("not a report: %s", body)
	}
	return err
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantFailure(t *testing.T, err error, code spec.Code, texts ...string) {
	t.Helper()
	if err == nil || spec.CodeOf(err) != code {
		t.Fatalf("got %q: %v\nwant %q", spec.CodeOf(err), err, code)
	}
	wantText(t, err.Error(), texts...)
}

// wantText ignores how lines are wrapped.
func wantText(t *testing.T, got string, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if !strings.Contains(strings.Join(strings.Fields(got), " "), text) {
			t.Errorf("missing %q in:\n%s", text, got)
		}
	}
}

func writeFile(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), rand.Text())
	must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func readFile(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	must(t, err)
	return string(text)
}

func run(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	result := lab.Capture(t, cmd)
	if result.Code != 0 {
		t.Fatalf("%s: %s", cmd, result)
	}
	return result.Stdout
}

// keygen has ssh-keygen make a key, and returns the private file's path.
func keygen(t *testing.T, flags ...string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "key")
	run(t, exec.Command("ssh-keygen", append([]string{"-q", "-t", "ed25519", "-N", "", "-C", "", "-a", "2", "-f", path}, flags...)...))
	return path
}

func publicKey(t *testing.T, path string) string {
	t.Helper()
	return strings.TrimSpace(readFile(t, path+".pub"))
}

func fingerprint(t *testing.T, key string) string {
	t.Helper()
	return strings.Fields(run(t, exec.Command("ssh-keygen", "-l", "-f", writeFile(t, key+"\n"))))[1]
}

// certify writes path-cert.pub, and returns that name.
func certify(t *testing.T, authority, path string, flags ...string) string {
	t.Helper()
	run(t, exec.Command("ssh-keygen", append(append([]string{"-q", "-s", authority, "-I", "test"}, flags...), path+".pub")...))
	return path + "-cert.pub"
}

// place copies a local file to the host, and returns its path there.
func place(t *testing.T, host *lab.Host, path string) string {
	t.Helper()
	placed := "/etc/ssh/" + rand.Text()
	host.WriteFile(t, placed, readFile(t, path), 0o600)
	return placed
}
