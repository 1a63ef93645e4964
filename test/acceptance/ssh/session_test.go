//go:build linux

package ssh_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/layout"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/transport"
	"github.com/sandfleet/terraform-provider-sandfleet/test/harness"
	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
)

const sudoPassword = `it's "$(secret)" \ !`

// hardenedHost has users with every kind of shell and sudo. No program runs
// from /tmp or a home, and there is neither sftp nor scp.
func hardenedHost(t *testing.T) *lab.Host {
	t.Helper()
	options := []lab.Option{lab.Tools,
		lab.File("/etc/sudoers.d/test", `%free ALL=(root) NOPASSWD: ALL
%typing ALL=(root) ALL
Defaults:tty requiretty
`, 0o440),
		lab.File("/etc/profile.d/chatter", "echo Welcome; echo 'Password:' >&2; printf 'no line end'\n", 0o644),
		lab.File("/root/password", "csh:"+sudoPassword+"\nfish:"+sudoPassword+"\nasked:"+sudoPassword+"\n", 0o600),
		lab.User("plain"),
	}
	for user, group := range map[string]string{"csh": "typing", "fish": "typing", "asked": "typing", "chatty": "free", "tty": "free", "barred": "free"} {
		options = append(options, lab.User(user, group))
	}
	host := lab.NewHost(t, options...)
	host.Run(t, `set -e
chpasswd </root/password
usermod -s /usr/bin/tcsh csh; usermod -s /usr/bin/fish fish; usermod -s /usr/sbin/nologin barred
mkdir -p /home/fish/.config/fish /home/fish/.local/share/fish/generated_completions; chown -R fish /home/fish
cp /etc/profile.d/chatter /home/fish/.config/fish/config.fish
printf 'echo Welcome\nset echo\n' >/home/csh/.cshrc
{ cat /etc/profile.d/chatter; echo 'seq 20000; umask 077; PATH=/nowhere; set -x'; } >/home/chatty/.bashrc
rm -f /usr/bin/scp /usr/lib/openssh/sftp-server
for dir in /tmp /var/tmp /home /root; do mount --bind $dir $dir; mount -o remount,bind,noexec $dir; done`)
	return host
}

func TestSessions(t *testing.T) {
	t.Parallel()
	host := hardenedHost(t)
	server := startSSHD(t, host, "MaxSessions 1")
	load := loadAgent(t)
	connect := func(t *testing.T, user, password string) *transport.Conn {
		t.Helper()
		config := as(t, user)
		config.SudoPassword = password
		return mustDial(t, config, server.target())
	}

	t.Run("looking, and failing to install, leave nothing", func(t *testing.T) {
		conn := connect(t, lab.Login, "")
		_, err := conn.Start(t.Context())
		wantFailure(t, err, spec.NoAgent, "not installed")
		_, err = conn.Install(t.Context(), func(string) ([]byte, string, error) { return []byte("bytes"), strings.Repeat("0", 64), nil })
		wantFailure(t, err, "", "wrong checksum")
		host.Run(t, "test ! -e "+layout.Programs)

		for options, text := range map[string]string{"size=1m": "No space left", "ro": "Read-only", "noexec": "without noexec"} {
			host.Run(t, "mount -t tmpfs -o "+options+" tmpfs /opt")
			_, err = conn.Install(t.Context(), load)
			wantFailure(t, err, "", text)
			host.Run(t, "test ! -e "+layout.Programs+" && umount /opt")
		}
	})

	// The password is also given to those whose sudo does not ask. If it were
	// sent all the same, it would end up in the upload.
	users := []string{"chatty", "root", lab.Login, "asked", "csh", "fish"}
	for _, user := range users {
		t.Run("install as "+user, func(t *testing.T) {
			conn := connect(t, user, sudoPassword)
			_, err := conn.Start(t.Context())
			wantFailure(t, err, spec.NoAgent)
			agent, err := conn.Install(t.Context(), load)
			must(t, err)
			must(t, askReport(t, agent))
			if modes := host.Run(t, "stat -c '%a %U' "+layout.Agents+" "+layout.Agents+"/*"); modes != "755 root\n755 root" {
				t.Errorf("the agent and its directory have the modes %q", modes)
			}
			if seen := host.Run(t, "cat /proc/[0-9]*/cmdline /proc/[0-9]*/environ 2>/dev/null; journalctl -o cat"); strings.Contains(seen, "(secret)") {
				t.Error("the password is in a command line, an environment or the journal")
			}
			// An agent that has joined no pool removes itself.
			must(t, agent.Close())
			lab.Eventually(t, func() error { return host.Command("test", "!", "-e", layout.Programs).Run() })
		})
	}

	entry := harness.Host(host, `user = "chatty"`, fmt.Sprint("port = ", server.port))
	harness.New(t, harness.Provider(t), harness.PoolOf([]string{"a = " + entry}, `access = { read_only_group = "typing" }`)).Apply(t)

	for _, user := range users {
		t.Run("start as "+user, func(t *testing.T) {
			agent, err := connect(t, user, sudoPassword).Start(t.Context())
			must(t, err)
			must(t, agent.Privileged())
			must(t, askReport(t, agent))
		})
	}

	for title, test := range map[string]struct{ user, password, text string }{
		"no rule":          {"plain", "", "plain ALL=(root) NOPASSWD: ALL"},
		"no password":      {"asked", "", "ssh.sudo_password"},
		"a wrong password": {"asked", "guess", "did not accept the password"},
		"requiretty":       {"tty", "", "Defaults:tty !requiretty"},
	} {
		t.Run("sudo with "+title, func(t *testing.T) {
			conn := connect(t, test.user, test.password)
			agent, err := conn.Start(t.Context())
			must(t, err)
			wantFailure(t, agent.Privileged(), spec.Denied, test.text)
			must(t, agent.Close())
			_, err = conn.Install(t.Context(), load)
			wantFailure(t, err, spec.Denied, test.text)
		})
	}

	t.Run("the line for requiretty works", func(t *testing.T) {
		host.Run(t, "echo 'Defaults:tty !requiretty' >>/etc/sudoers.d/test")
		agent, err := connect(t, "tty", "").Start(t.Context())
		must(t, err)
		must(t, agent.Privileged())
	})

	t.Run("sudo turned off", func(t *testing.T) {
		config := as(t, "fish")
		config.NoSudo = true
		agent, err := mustDial(t, config, server.target()).Start(t.Context())
		must(t, err)
		wantFailure(t, agent.Privileged(), spec.Denied, "ssh.sudo is false")
		must(t, askReport(t, agent))
	})

	t.Run("no shell", func(t *testing.T) {
		_, err := connect(t, "barred", "").Start(t.Context())
		wantFailure(t, err, spec.Denied, "account is currently not available", "login shell")
	})

	t.Run("sudo not installed", func(t *testing.T) {
		host.Run(t, "rm /usr/bin/sudo")
		_, err := connect(t, lab.Login, "").Install(t.Context(), load)
		wantFailure(t, err, spec.Denied, "sudo is not installed")
		agent, err := connect(t, "root", "").Start(t.Context())
		must(t, err)
		must(t, askReport(t, agent))
	})

	t.Run("a damaged agent counts as none", func(t *testing.T) {
		host.Run(t, "head -c 4096 "+layout.Agent+" >/opt/cut; chmod +x /opt/cut; mv /opt/cut "+layout.Agent)
		_, err := connect(t, "root", "").Start(t.Context())
		wantFailure(t, err, spec.NoAgent, "does not run")
	})
}
