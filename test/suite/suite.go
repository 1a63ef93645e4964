//go:build linux

// Package suite is the behaviour that sandboxes have under every runtime. Each
// file in scripts is a session at a host's shell, and needs of the host only a
// way to run a command there.
package suite

import (
	"embed"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
	"github.com/sandfleet/terraform-provider-sandfleet/test/harness"
)

var (
	//go:embed prelude.sh
	prelude string
	//go:embed scripts
	scriptFiles embed.FS
)

// Host runs commands as root on a host of the pool.
type Host interface {
	Command(argv ...string) *exec.Cmd
}

// Target is a host and a runtime to test.
type Target struct {
	Host Host
	// Runtime is the expression for the runtime's ref.
	Runtime string
	// CPUs and MemoryMiB are the limits of each sandbox. CPUs must be below one.
	// A script has up to two sandboxes at a time, beside a warm one.
	CPUs      float64
	MemoryMiB int
	// Slowness multiplies every wait, and is 1 on real hardware.
	Slowness int
	// Parallel is for a host with room for several scripts at once.
	Parallel bool
}

// Prepare puts on the host what the profiles mount. Call it before the apply.
func (g Target) Prepare(t *testing.T) {
	t.Helper()
	g.Script(t, "mkdir -p /srv/suite && chmod 777 /srv/suite && echo shared >/srv/suite/file && chmod 666 /srv/suite/file")
	program := filepath.Join(t.TempDir(), "peer")
	build := exec.Command("go", "build", "-ldflags=-s -w", "-o", program, "./test/suite/peer")
	build.Dir, build.Env = harness.Root(t), append(os.Environ(), "CGO_ENABLED=0")
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	file, err := os.Open(program)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	install := g.Host.Command("install", "-D", "-m", "755", "/dev/stdin", "/srv/suite-peer/peer")
	install.Stdin = file
	if output, err := install.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
}

// Profiles returns the resources that the scripts use. They need the harness's
// pool, an image "test" with busybox, and a policy "test" that does not allow
// refused.example.com.
func (g Target) Profiles() string {
	profile := func(name, lifetime, extra string) string {
		return fmt.Sprintf(`resource "sandfleet_sandbox_profile" %[1]q {
  pool    = sandfleet_host_pool.test.ref
  name    = %[1]q
  runtime = %s
  image   = sandfleet_rootfs_image.test.ref
  limits  = { cpus = %g, memory_mib = %d, disk_mib = 32, pids = 32, max_lifetime = %q }
  %s
}
`, name, g.Runtime, g.CPUs, g.MemoryMiB, lifetime, extra)
	}
	return profile("plain", "1h", fmt.Sprint("evidence_inside = ", g.traits().InsideEvidence)+`
  egress_policy = sandfleet_egress_policy.test.ref
  evidence      = true
  env           = { FROM_PROFILE = "a b" }
  mounts        = [{ source = "/srv/suite", target = "/data" }]`) +
		profile("brief", fmt.Sprintf("%ds", g.briefSeconds()), "") +
		profile("bare", "1h", `user = "root"`) +
		profile("served", "1h", fmt.Sprintf(`allow_root = true
  env        = { GOMAXPROCS = "1" }
  mounts     = [{ source = "/srv/suite-peer", target = "/peer" }]
  service    = { command = ["/peer/peer", "serve"], ready_port = 8000, ready_timeout = "%dm" }`, max(g.Slowness, 1))) +
		profile("warm", "unlimited", "warm_per_host = 1")
}

// traits are those of the runtime whose resource type Runtime names.
func (g Target) traits() spec.Runtime {
	kind, _, _ := strings.Cut(strings.TrimPrefix(g.Runtime, "sandfleet_"), "_")
	return spec.Kind(kind).Runtime()
}

func (g Target) briefSeconds() int { return 3 * g.Slowness }

// Scripts maps the name of each script to its text.
func Scripts() map[string]string {
	scripts := map[string]string{}
	files, _ := scriptFiles.ReadDir("scripts") // they are embedded
	for _, file := range files {
		text, _ := scriptFiles.ReadFile("scripts/" + file.Name())
		scripts[strings.TrimSuffix(file.Name(), ".sh")] = string(text)
	}
	return scripts
}

// Run runs every script as a subtest, and returns when all have ended. A script
// whose name starts with "alone-" disturbs the host, and never runs beside another.
func (g Target) Run(t *testing.T) {
	scripts := Scripts()
	t.Run("suite", func(t *testing.T) {
		for _, name := range slices.Sorted(maps.Keys(scripts)) {
			t.Run(name, func(t *testing.T) {
				if g.Parallel && !strings.HasPrefix(name, "alone-") {
					t.Parallel()
				}
				g.Script(t, scripts[name])
			})
		}
	})
}

// Script runs a script in an empty directory, after the functions of
// prelude.sh, and fails the test unless it succeeds.
func (g Target) Script(t *testing.T, script string) {
	t.Helper()
	slowness := max(g.Slowness, 1)
	settings := fmt.Sprintf("SLOW=%d MILLICPUS=%d MEMORY_MIB=%d BRIEF=%d\n", slowness, int(g.CPUs*1000), g.MemoryMiB, g.briefSeconds())
	traits := g.traits()
	settings += fmt.Sprintf("MEMORY_SNAPSHOTS=%t INSIDE_EVIDENCE=%t SHARES_KERNEL=%t\n", traits.MemorySnapshots, traits.InsideEvidence, traits.SharesKernel)
	// The script comes on standard input, so that no process has it in its arguments.
	cmd := g.Host.Command("timeout", fmt.Sprint(600*slowness), "bash", "-s")
	cmd.Stdin = strings.NewReader(settings + prelude + "{\n" + script + "\n} </dev/null\n")
	cmd.WaitDelay = 5 * time.Second
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%v\n%s", err, output)
	} else if len(output) > 0 {
		t.Logf("%s", output)
	}
}
