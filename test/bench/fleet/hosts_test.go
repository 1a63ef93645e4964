//go:build linux

package fleet_test

import (
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sandfleet/terraform-provider-sandfleet/test/harness"
	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
)

const policy = `allow = [{ cidrs = ["198.51.100.0/24"], ports = [443] }]`

// BenchmarkHosts does one job on the same hosts with every tool: gather facts,
// install runsc, load a ruleset and run one sandbox.
func BenchmarkHosts(b *testing.B) {
	hosts, tf, first := firstApply(b, 0)
	plan := medians(7, func() { tf.AssertEmptyPlan(b) })[0]
	what, ratio := versus("nothing to do", "Ansible", first.ansibleAgain, "sandfleet", plan)
	atLeast(what, ratio, 10)
	atMost("idle agent: MiB (PSS) of all its processes, on the worst host", idleMemory(b, hosts), 30)

	// Mitogen works with few versions of Ansible.
	if mitogen, again, err := measureAnsible(b, "mitogen_free", hosts, sshPort); err != nil {
		fmt.Println("Mitogen is left out:", err)
	} else {
		what, ratio = versus("first apply", "Mitogen", mitogen, "sandfleet", first.apply)
		atLeast(what, ratio, 1)
		what, ratio = versus("nothing to do", "Mitogen", again, "sandfleet", plan)
		atLeast(what, ratio, 1)
	}

	tf.WriteFile(b, "token", "a-token-for-the-benchmark")
	tf.WriteFile(b, "more.tf", harness.Image(b)+harness.Profile(harness.WithPolicy)+otherResources)
	tf.Apply(b)
	times := medians(7, func() { tf.AssertEmptyPlan(b) }, func() { parallelSSH(b, hosts, sshPort, "true", os.DevNull) })
	what, ratio = versus("nothing to do, 8 resources", "sandfleet", times[0], "parallel ssh true", times[1])
	atMost(what, ratio, 2.5)
}

const otherResources = `
resource "sandfleet_credential" "test" {
  pool       = sandfleet_host_pool.test.ref
  name       = "test"
  value_file = "token"
}
resource "sandfleet_tenant" "test" {
  pool           = sandfleet_host_pool.test.ref
  name           = "test"
  profiles       = [sandfleet_sandbox_profile.test.ref]
  api_key_sha256 = [sha256("a key for the benchmark")]
}
resource "sandfleet_api" "test" {
  pool            = sandfleet_host_pool.test.ref
  domain          = "sandboxes.example.com"
  default_profile = sandfleet_sandbox_profile.test.ref
}`

// BenchmarkDistantHosts shows that the first apply does not buy its speed with round trips.
func BenchmarkDistantHosts(b *testing.B) { firstApply(b, 50*time.Millisecond) }

type firstTimes struct{ apply, ansibleAgain time.Duration }

// firstApply sets new hosts up with every tool, and prints the ratios.
func firstApply(b *testing.B, roundTrip time.Duration) ([]*lab.Host, *harness.Workspace, firstTimes) {
	hosts := lab.NewHosts(b, size(b, "SANDFLEET_BENCH_HOSTS", 20), lab.Python, lab.Tools)
	port, entries := sshPort, make([]string, len(hosts))
	for i, host := range hosts {
		if roundTrip > 0 {
			port = distantPort
			addLatency(b, host, roundTrip)
		}
		entries[i] = harness.HostName(i) + " = " + harness.Host(host, fmt.Sprint("port = ", port))
	}
	runsc := lab.OldGVisor.File(b, lab.Runsc)
	// Ansible changes all hosts at once. We still prove each change on one host first.
	tf := harness.New(b, harness.Provider(b), harness.PoolOf(entries, "rollout = { batch_percent = 100 }"), harness.Policy(policy), fmt.Sprintf(`
resource "sandfleet_gvisor_runtime" "test" {
  pool   = sandfleet_host_pool.test.ref
  source = %s
}`, harness.Upload(runsc)))
	fmt.Printf("\n%d lab hosts, with %s added to a round trip\n", len(hosts), roundTrip)

	sameBytes, err := exec.Command("cat", runsc, harness.Agent(b)).Output()
	must(b, err)
	input := tf.WriteFile(b, "~/input", string(sameBytes))
	copying := timed(func() { parallelSSH(b, hosts, port, "cat >copy", input) })
	apply := timed(func() { tf.Apply(b) })
	ansibleFirst, ansibleAgain, err := measureAnsible(b, "free", hosts, port)
	must(b, err)
	what, ratio := versus("first apply", "Ansible", ansibleFirst, "sandfleet", apply)
	atLeast(what, ratio, 2.5)
	what, ratio = versus("first apply", "sandfleet", apply, "parallel ssh cat", copying)
	atMost(what, ratio, 2)
	return hosts, tf, firstTimes{apply, ansibleAgain}
}

func measureAnsible(b *testing.B, strategy string, hosts []*lab.Host, port int) (first, again time.Duration, err error) {
	b.Helper()
	tool := newAnsible(b, strategy, hosts, port)
	first = timed(func() { err = tool.play(b, 4) })
	if tool.disconnect(b); err == nil {
		again = timed(func() { err = tool.play(b, 0) })
		tool.disconnect(b)
	}
	return first, again, err
}

func parallelSSH(b *testing.B, hosts []*lab.Host, port int, command, input string) {
	b.Helper()
	var group errgroup.Group
	for _, host := range hosts {
		group.Go(func() error {
			cmd := host.SSHCommand(lab.Login, command, "-c", "aes128-gcm@openssh.com", "-p", strconv.Itoa(port))
			stdin, err := os.Open(input)
			if err != nil {
				return err
			}
			defer stdin.Close()
			cmd.Stdin = stdin
			return cmd.Run()
		})
	}
	must(b, group.Wait())
}

// idleMemory is what the agent's processes hold on a host between runs. Pages
// that they share, such as the program's, count once.
func idleMemory(b *testing.B, hosts []*lab.Host) (mib float64) {
	b.Helper()
	const script = `for p in /proc/[0-9]*; do case $(readlink $p/exe) in /opt/sandfleet/*) grep '^Pss:' $p/smaps_rollup;; esac; done`
	for _, host := range hosts {
		fields, sum := strings.Fields(host.Run(b, script)), 0.0
		if len(fields) == 0 {
			b.Fatalf("no agent runs on %s", host.Name)
		}
		for i := 1; i < len(fields); i += 3 {
			kib, err := strconv.ParseFloat(fields[i], 64)
			must(b, err)
			sum += kib / 1024
		}
		mib = max(mib, sum)
	}
	return mib
}
