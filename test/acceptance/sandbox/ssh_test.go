//go:build linux

package sandbox_test

import (
	"bufio"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/creack/pty"

	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
	"github.com/sandfleet/terraform-provider-sandfleet/test/suite"
)

func testTerminal(t *testing.T, host *lab.Host) {
	ssh := host.SSHCommand("root", `sandfleet run plain -t -- sh -c 'trap "stty size" WINCH; trap "exit 9" INT; stty size; while :; do sleep 0.1; done'`, "-tt")
	terminal, err := pty.StartWithSize(ssh, &pty.Winsize{Rows: 30, Cols: 100})
	must(t, err)
	defer terminal.Close()
	defer time.AfterFunc(2*time.Minute, func() { _ = ssh.Process.Kill() }).Stop()
	lines := bufio.NewReader(terminal)
	expectLine(t, lines, "30 100")
	must(t, pty.Setsize(terminal, &pty.Winsize{Rows: 40, Cols: 120}))
	expectLine(t, lines, "40 120")
	_, err = io.WriteString(terminal, "\x03")
	must(t, err)
	if err := ssh.Wait(); ssh.ProcessState.ExitCode() != 9 {
		t.Errorf("after Ctrl-C: %v, want exit code 9", err)
	}
}

// testLostConnection has no terminal, so sshd sends no SIGHUP, and a command
// that neither reads nor writes would never notice.
func testLostConnection(t *testing.T, host *lab.Host, target suite.Target) {
	ssh := host.SSHCommand("root", `sandfleet run plain -- sh -c 'hostname; sleep 100000'`)
	output, err := ssh.StdoutPipe()
	must(t, err)
	must(t, ssh.Start())
	id, err := bufio.NewReader(output).ReadString('\n')
	must(t, err)
	must(t, ssh.Process.Kill())
	_ = ssh.Wait()
	target.Script(t, "eventually gone "+id)
}

func expectLine(t *testing.T, lines *bufio.Reader, want string) {
	t.Helper()
	if line, err := lines.ReadString('\n'); strings.TrimSpace(line) != want {
		t.Fatalf("read %q (%v), want %q", line, err, want)
	}
}
