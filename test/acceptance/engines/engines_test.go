//go:build linux

// Package engines_test checks `register` against real Docker, containerd and
// Podman.
package engines_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"

	"github.com/sandfleet/terraform-provider-sandfleet/test/harness"
	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
)

func TestMain(m *testing.M) { harness.Main(m, lab.Engines, lab.Containerd2) }

const (
	image          = "example.com/lab:latest"
	imageFile      = "/root/image.tar"
	dockerFile     = "/etc/docker/daemon.json"
	containerdFile = "/etc/containerd/config.toml"
	podmanFile     = "/etc/containers/containers.conf"
	podmanDropIns  = "/etc/containers/containers.conf.d"

	podmanSettings = "# The owner's.\n[engine]\ncgroup_manager = \"cgroupfs\"\nevents_logger = \"file\"\n[containers]\ndefault_ulimits = []\n"
	daemonJSON     = "{\n\t\"log-level\": \"warn\",\n\t\"labels\": [\"owner=<ops>\"]\n}\n"
	configTOML     = `# Written by the host's owner.
version = 2

[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "` + image + `" # sleeps
  restrict_oom_score_adj = true
  [plugins."io.containerd.grpc.v1.cri".cni]
    bin_dir = "/usr/lib/cni"
    conf_dir = "/etc/cni/pods"
`
	podNetwork = `{"cniVersion": "1.0.0", "name": "pods", "plugins": [
  {"type": "bridge", "bridge": "pods0", "isGateway": true, "ipam": {"type": "host-local", "subnet": "10.99.0.0/24"}}]}`
)

// newHost has the engines configured by its owner, and an image that sleeps.
func newHost(t *testing.T, options ...lab.Option) *lab.Host {
	t.Helper()
	sleeper, err := mutate.Config(lab.Busybox(t), v1.Config{Cmd: []string{"sleep", "3600"}, Env: []string{"PATH=/bin"}})
	if err != nil {
		t.Fatal(err)
	}
	archive, err := os.ReadFile(lab.SaveImage(t, sleeper))
	if err != nil {
		t.Fatal(err)
	}
	return lab.NewHost(t, append(options,
		lab.File(imageFile, string(archive), 0o600),
		lab.File(dockerFile, daemonJSON, 0o640),
		lab.File(containerdFile, configTOML, 0o644),
		lab.File("/etc/cni/pods/pods.conflist", podNetwork, 0o644))...)
}

func register(t *testing.T, entries ...string) string {
	t.Helper()
	return harness.GVisor(t, "register = {\n"+strings.Join(entries, "\n")+"\n}")
}

func registerContainerd(t *testing.T, arguments string) string {
	t.Helper()
	return harness.GVisor(t, "register = { containerd = { "+arguments+" } }", "shim = "+harness.Upload(lab.GVisorFile(t, lab.UnprivilegedShim)))
}

func assertFile(t *testing.T, host *lab.Host, path, want string) {
	t.Helper()
	if got := host.Exec(t, "cat "+path).Stdout; got != want {
		t.Errorf("%s holds:\n%s\nwant:\n%s", path, got, want)
	}
}

func assertHas(t *testing.T, got, want string) {
	t.Helper()
	if !strings.Contains(got, want) {
		t.Errorf("want %q in: %s", want, got)
	}
}

func mainPID(t *testing.T, host *lab.Host, unit string) string {
	t.Helper()
	return host.Run(t, "systemctl show --value -p MainPID "+unit)
}

// A web is two servers that differ only in that a policy allows the first.
type web struct{ allowed, denied *lab.Server }

func newWeb(t *testing.T) web {
	t.Helper()
	w := web{lab.NewServer(t, lab.UniqueName("allowed")), lab.NewServer(t, lab.UniqueName("denied"))}
	w.allowed.HTTP(t, 80, nil)
	w.denied.HTTP(t, 80, nil)
	return w
}

func (w web) policy() string {
	return harness.Policy(fmt.Sprintf("allow = [{ domains = [%q], ports = [80] }]", w.allowed.Name))
}

// reach runs a container, and says whether it was in gVisor and what it reached.
func (w web) reach(t *testing.T, host *lab.Host, run string) string {
	t.Helper()
	return host.Run(t, fmt.Sprintf(`%s %s sh -c '
		uname -r | grep -q gvisor && echo gvisor
		wget -qO/dev/null http://%s/ && echo allowed
		wget -qO/dev/null http://%s/ && echo denied
		true' >/tmp/reach.$$ && xargs </tmp/reach.$$`, run, image, w.allowed.Name, w.denied.Address))
}

func (w web) assertReach(t *testing.T, host *lab.Host, run, want string) {
	t.Helper()
	if got := w.reach(t, host, run); got != want {
		t.Errorf("%s: got %q, want %q", run, got, want)
	}
}

func assertRefused(t *testing.T, host *lab.Host, run, why string) {
	t.Helper()
	result := host.Exec(t, run+" "+image+" echo started")
	if result.Code == 0 || result.Stdout != "" || !strings.Contains(result.Stderr, why) {
		t.Errorf("%s: want a refusal with %q, got %s", run, why, result)
	}
}

// assertForgotten waits until no container holds a release or a link, and runsc
// has no mount left in an engine's directory.
func assertForgotten(t *testing.T, host *lab.Host) {
	t.Helper()
	lab.Eventually(t, func() error {
		if left := host.Run(t, "find /run/sandfleet/containers /run/sandfleet/holds -mindepth 1; grep null-netns /proc/1/mountinfo; true"); left != "" {
			return fmt.Errorf("left of ended containers: %s", left)
		}
		return nil
	})
}
