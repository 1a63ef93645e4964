//go:build linux

package pool

import (
	"bufio"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/sandfleet/terraform-provider-sandfleet/test/harness"
	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
)

var progressLine = regexp.MustCompile(`\[INFO\].*provider-sandfleet\S*: (.*?): .*host=a`)

// applyUntilNewStep runs an apply, and interrupts the first step that is not in
// seen. interrupt is false if there was nothing to hit yet. The result says that
// the apply got through.
func applyUntilNewStep(t *testing.T, tf *harness.Workspace, seen map[string]bool, interrupt func() bool) bool {
	t.Helper()
	cmd := tf.Command(t, "apply", "-auto-approve", "-no-color", "-parallelism=1")
	cmd.Env = append(cmd.Env, "TF_LOG_PROVIDER=INFO")
	log, err := cmd.StderrPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	interrupted, last := false, ""
	for lines := bufio.NewScanner(log); lines.Scan(); {
		match := progressLine.FindStringSubmatch(lines.Text())
		if match != nil && !interrupted && !seen[match[1]] && !strings.HasSuffix(match[1], "is ready") {
			seen[match[1]], interrupted = true, interrupt()
			t.Logf("%s: interrupted: %t", match[1], interrupted)
		}
		last = last[max(len(last)-2000, 0):] + lines.Text() + "\n"
	}
	if err = cmd.Wait(); err != nil && !interrupted {
		t.Fatalf("an apply that was left alone failed:\n%s", last)
	}
	return err == nil
}

func TestInterruptedAtEachStep(t *testing.T) {
	t.Parallel()
	// Each script finds its processes on the lab's host, and ends them by pid.
	const kill = `for p in /proc/[0-9]*; do case "$(tr '\0' ' ' <$p/cmdline)" in %s) kill -9 ${p#/proc/} && echo hit;; esac; done 2>/dev/null; true`
	for name, pattern := range map[string]string{
		"the agent is killed":   `/opt/sandfleet/*" agent session "`,
		"the connection is cut": `"sshd: ops"*`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			host := lab.NewHost(t)
			interrupt := func() bool { return host.Run(t, fmt.Sprintf(kill, pattern)) != "" }
			pool := impatient(t) + harness.Pool([]*lab.Host{host})
			tf := harness.New(t, pool, everything(t, 1))
			seen := map[string]bool{}
			for !applyUntilNewStep(t, tf, seen, interrupt) {
			}
			if len(seen) < 6 {
				t.Fatalf("only these steps were seen: %v", seen)
			}
			tf.Write(t, pool, everything(t, 2))
			for clear(seen); !applyUntilNewStep(t, tf, seen, interrupt); {
				assertRuns(t, host, "1", "2")
			}
			assertRuns(t, host, "2")
			tf.AssertEmptyPlan(t)
			tf.Destroy(t)
			host.AssertClean(t)
		})
	}
}

func TestFullDiskKeepsTheOldState(t *testing.T) {
	t.Parallel()
	host := lab.NewHost(t, lab.Disk(2048))
	pool := impatient(t) + harness.Pool([]*lab.Host{host}, "reserve = { disk_mib = 0 }")
	tf := harness.New(t, pool, everything(t, 1))
	tf.Apply(t)

	tf.Write(t, pool, everything(t, 2))
	for _, free := range []string{"0", "1M"} { // too little for a record, then for an image
		// A sandbox is removed after its run returns, and would free some space.
		host.Run(t, `while [ -n "$(ls /var/lib/sandfleet/sandboxes)$(sandfleet ps --all --quiet)" ]; do sleep 0.1; done`)
		host.Run(t, `cd /var/lib && fallocate -l $(($(df -m --output=avail . | tail -1) - 8))M filler &&
			! cat /dev/zero >>filler && truncate -s -`+free+" filler")
		tf.ApplyFails(t, `host "a"`, "no space left on device", "Free some space")
		host.Run(t, "rm /var/lib/filler")
		assertRuns(t, host, "1")
	}
	tf.Apply(t)
	assertRuns(t, host, "2")
	tf.AssertEmptyPlan(t)
}
