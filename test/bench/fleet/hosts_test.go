//go:build linux

package fleet_test

import (
	"fmt"
	"os"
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
	hosts := lab.NewHosts(b, size(b, "SANDFLEET_BENCH_HOSTS", 20), lab.Python, lab.Tools)
	runsc := lab.OldGVisor.File(b, lab.Runsc)
	// Ansible changes all hosts at once. We still prove each change on one host first.
	pool := harness.Pool(hosts, "rollout = { batch_percent = 100 }")
	tf := harness.New(b, harness.Provider(b), pool, harness.Policy(policy), fmt.Sprintf(`
resource "sandfleet_gvisor_runtime" "test" {
  pool   = sandfleet_host_pool.test.ref
  source = %s
}`, harness.Upload(runsc)))
	fmt.Printf("\n%d lab hosts\n", len(hosts))

	copying := timed(func() { parallelSSH(b, hosts, "cat >copy", runsc) })
	apply := timed(func() { tf.Apply(b) })
	ansibleFirst, ansibleAgain, err := measureAnsible(b, "free", hosts)
	must(b, err)
	times := medians(7, func() { tf.AssertEmptyPlan(b) }, func() { parallelSSH(b, hosts, "true", os.DevNull) })
	plan, floor := times[0], times[1]

	what, ratio := versus("first apply", "Ansible", ansibleFirst, "sandfleet", apply)
	atLeast(what, ratio, 4)
	what, ratio = versus("first apply", "sandfleet", apply, "parallel ssh cat", copying)
	fmt.Printf("%-76s %7.2f\n", what, ratio)
	what, ratio = versus("nothing to do", "Ansible", ansibleAgain, "sandfleet", plan)
	atLeast(what, ratio, 10)
	what, ratio = versus("nothing to do", "sandfleet", plan, "parallel ssh true", floor)
	atMost(what, ratio, 2.5)
	atMost("idle agent: MiB (PSS) of all its processes, on the worst host", idleMemory(b, hosts), 30)

	// Mitogen works with few versions of Ansible.
	mitogenFirst, mitogenAgain, err := measureAnsible(b, "mitogen_free", hosts)
	if err != nil {
		fmt.Println("Mitogen is left out:", err)
		return
	}
	what, ratio = versus("first apply", "Mitogen", mitogenFirst, "sandfleet", apply)
	atLeast(what, ratio, 1)
	what, ratio = versus("nothing to do", "Mitogen", mitogenAgain, "sandfleet", plan)
	atLeast(what, ratio, 1)
}

func measureAnsible(b *testing.B, strategy string, hosts []*lab.Host) (first, again time.Duration, err error) {
	b.Helper()
	tool := newAnsible(b, strategy, hosts)
	first = timed(func() { err = tool.play(b, 4) })
	if tool.disconnect(b); err == nil {
		again = timed(func() { err = tool.play(b, 0) })
		tool.disconnect(b)
	}
	return first, again, err
}

func parallelSSH(b *testing.B, hosts []*lab.Host, command, input string) {
	b.Helper()
	var group errgroup.Group
	for _, host := range hosts {
		group.Go(func() error {
			stdin, err := os.Open(input)
			if err != nil {
				return err
			}
			defer stdin.Close()
			cmd := host.SSHCommand(lab.Login, command, "-c", "aes128-gcm@openssh.com")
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
