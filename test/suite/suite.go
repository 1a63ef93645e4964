//go:build linux

// Package suite is the behaviour that sandboxes have under every runtime. Each
// file in scripts is a session at a host's shell, and needs of the host only a
// way to run a command there.
package suite

import (
	"embed"
	"fmt"
	"io/fs"
	"os/exec"
	"strings"
	"testing"
	"time"
)

var (
	//go:embed prelude.sh
	prelude string
	//go:embed scripts
	scripts embed.FS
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
	return profile("plain", "1h", `egress_policy = sandfleet_egress_policy.test.ref
  evidence      = true
  env           = { FROM_PROFILE = "a b" }
  mounts        = [{ source = "/srv/suite", target = "/data" }]`) +
		profile("brief", fmt.Sprintf("%ds", g.briefSeconds()), "") +
		profile("bare", "1h", `user = "root"`) +
		profile("warm", "unlimited", "warm_per_host = 1")
}

func (g Target) briefSeconds() int { return 3 * g.Slowness }

// Run runs every script as a subtest, and returns when all have ended.
func (g Target) Run(t *testing.T) {
	files, err := fs.ReadDir(scripts, "scripts")
	if err != nil {
		t.Fatal(err)
	}
	t.Run("suite", func(t *testing.T) {
		for _, file := range files {
			t.Run(strings.TrimSuffix(file.Name(), ".sh"), func(t *testing.T) {
				if g.Parallel {
					t.Parallel()
				}
				script, err := scripts.ReadFile("scripts/" + file.Name())
				if err != nil {
					t.Fatal(err)
				}
				g.Script(t, string(script))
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
