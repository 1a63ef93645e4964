//go:build linux

package sandbox_test

import (
	"bufio"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/creack/pty"

	"github.com/sandfleet/terraform-provider-sandfleet/test/harness"
	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
	"github.com/sandfleet/terraform-provider-sandfleet/test/suite"
)

// testAttach leaves a command with a terminal by the detach key, and then by a lost connection.
func testAttach(t *testing.T, host *lab.Host, target suite.Target) {
	host.Run(t, `sandfleet create plain --name attached &&
		sandfleet exec attached -d -t -- sh -c 'stty -echo; echo ready; while read -r line; do echo "$line $(stty size)"; done'`)
	defer host.Run(t, "sandfleet kill attached")

	ssh := host.SSHCommand("root", "sandfleet attach attached 1", "-tt")
	terminal, err := pty.StartWithSize(ssh, &pty.Winsize{Rows: 30, Cols: 100})
	must(t, err)
	defer terminal.Close()
	defer time.AfterFunc(2*time.Minute, func() { _ = ssh.Process.Kill() }).Stop()
	lines := bufio.NewReader(terminal)
	expectLine(t, lines, "ready")
	for line := ""; strings.TrimSpace(line) != "typed 30 100"; { // the size arrives beside the input
		_, err = io.WriteString(terminal, "typed\n")
		must(t, err)
		line, err = lines.ReadString('\n')
		must(t, err)
	}
	_, err = io.WriteString(terminal, "\x1d")
	must(t, err)
	must(t, ssh.Wait())

	lost := host.SSHCommand("root", "sandfleet attach attached 1")
	output, err := lost.StdoutPipe()
	must(t, err)
	must(t, lost.Start())
	expectLine(t, bufio.NewReader(output), "ready")
	must(t, lost.Process.Kill())
	_ = lost.Wait()
	target.Script(t, `
		eventually not grep -qsaP 'sandfleet\x00attach\x00attached' /proc/[0-9]*/cmdline
		exits 124 sandfleet wait attached 1 --timeout 100ms`)
}

func testPreambleOverSSH(t *testing.T, host *lab.Host) {
	ssh := host.SSHCommand("root", `sandfleet run plain --preamble -- sh -c 'cat /run/secrets/a /run/secrets/b -; echo $V'`)
	ssh.Stdin = strings.NewReader(`{"env": {"V": "4"}, "secrets": {"a": "1", "b": "2"}}` + "\n3")
	if output, err := ssh.CombinedOutput(); err != nil || string(output) != "1234\n" {
		t.Errorf("got %q, %v", output, err)
	}
}

func testServiceIsProved(t *testing.T, tf *harness.Workspace) {
	tf.WriteFile(t, "broken.tf", harness.Profile("limits = { cpus = 0.2, memory_mib = 128, disk_mib = 32 }",
		`service = { command = ["sh", "-c", "echo no such module >&2; exit 3"], ready_port = 8000 }`))
	tf.ApplyFails(t, "ended with exit code 3 before port 8000 opened", "its last output: no such module")
}
