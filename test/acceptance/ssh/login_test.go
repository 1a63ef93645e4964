//go:build linux

package ssh_test

import (
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/transport"
	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
)

// accepting starts a server that lets in these keys and no other.
func accepting(t *testing.T, host *lab.Host, keys []string, config ...string) sshd {
	t.Helper()
	var lines strings.Builder
	for _, key := range keys {
		lines.WriteString(publicKey(t, key) + "\n")
	}
	path := "/etc/ssh/" + rand.Text()
	host.WriteFile(t, path, lines.String(), 0o644)
	return startSSHD(t, host, append(config, "AuthorizedKeysFile "+path)...)
}

// startAgent runs OpenSSH's agent with these keys, and returns its socket.
func startAgent(t *testing.T, keys ...string) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "agent") //nolint:usetesting // t.TempDir is too long for a socket
	must(t, err)
	socket := filepath.Join(dir, "socket")
	agent := exec.Command("ssh-agent", "-D", "-a", socket)
	must(t, agent.Start())
	t.Cleanup(func() { _, _, _ = agent.Process.Kill(), agent.Wait(), os.RemoveAll(dir) })
	lab.Eventually(t, func() error {
		add := exec.Command("ssh-add", keys...)
		add.Env = []string{"SSH_AUTH_SOCK=" + socket}
		return add.Run()
	})
	return socket
}

func TestLogin(t *testing.T) {
	t.Parallel()
	host := lab.NewHost(t)
	login := func(t *testing.T, server sshd, credentials transport.Credentials, sshConfig string) error {
		t.Helper()
		credentials.User = lab.Login
		config := transport.Config{Host: credentials}
		if sshConfig != "" {
			config.ConfigFile = writeFile(t, sshConfig)
		}
		_, err := dial(t, config, server.target())
		return err
	}

	t.Run("key types and formats", func(t *testing.T) {
		keys := map[string]string{}
		var paths []string
		for _, flags := range []string{
			"-t ed25519", "-t ecdsa -b 256", "-t ecdsa -b 384", "-t ecdsa -b 521", "-t rsa -b 2048",
			"-t rsa -b 2048 -m PEM", "-t ecdsa -m PEM", "-t ecdsa -m PKCS8",
			"-t ed25519 -N sesame", "-t rsa -b 2048 -m PEM -N sesame",
		} {
			keys[flags] = keygen(t, strings.Fields(flags)...)
			paths = append(paths, keys[flags])
		}
		server := accepting(t, host, paths)
		for flags, path := range keys {
			pasted := "  " + strings.ReplaceAll(readFile(t, path), "\n", "\r\n  ")
			for _, credentials := range []transport.Credentials{{PrivateKeyFile: path}, {PrivateKey: pasted}} {
				credentials.Passphrase = "sesame"
				if err := login(t, server, credentials, ""); err != nil {
					t.Errorf("%s: %v", flags, err)
				}
			}
		}
		encrypted := keys["-t ed25519 -N sesame"]
		wantFailure(t, login(t, server, transport.Credentials{PrivateKeyFile: encrypted}, ""), spec.Denied, encrypted, "is encrypted")
		wantFailure(t, login(t, server, transport.Credentials{PrivateKeyFile: encrypted, Passphrase: "open"}, ""), spec.Denied, "passphrase is wrong")
		wantFailure(t, login(t, server, transport.Credentials{PrivateKeyFile: "/missing"}, ""), spec.Denied, "/missing: no such file")
	})

	t.Run("ssh-agent and MaxAuthTries", func(t *testing.T) {
		right := keygen(t, "-t", "rsa", "-b", "2048")
		crowded := startAgent(t, keygen(t), keygen(t), keygen(t), right)
		lenient, strict := accepting(t, host, []string{right}), accepting(t, host, []string{right}, "MaxAuthTries 2")
		// From here on only the agent can sign with the key.
		run(t, exec.Command("ssh-keygen", "-q", "-p", "-N", "forgotten", "-a", "2", "-f", right))

		must(t, login(t, lenient, transport.Credentials{AgentSocket: crowded}, ""))
		wantFailure(t, login(t, strict, transport.Credentials{AgentSocket: crowded}, ""), spec.Denied, "MaxAuthTries", "IdentitiesOnly")
		must(t, login(t, strict, transport.Credentials{AgentSocket: crowded, PrivateKeyFile: right + ".pub"}, ""))
		must(t, login(t, strict, transport.Credentials{AgentSocket: crowded, PrivateKey: readFile(t, right)}, ""))
		must(t, login(t, strict, transport.Credentials{}, fmt.Sprintf("IdentityAgent %s\nIdentityFile %s\n", crowded, right)))

		// Neither a named key nor IdentitiesOnly falls back on the agent's others.
		wrong := keygen(t)
		wantFailure(t, login(t, lenient, transport.Credentials{AgentSocket: crowded, PrivateKeyFile: wrong}, ""), spec.Denied, fingerprint(t, publicKey(t, wrong)))
		wantFailure(t, login(t, lenient, transport.Credentials{AgentSocket: crowded}, "IdentitiesOnly yes\nIdentityFile "+wrong), spec.Denied)
	})

	t.Run("user certificates", func(t *testing.T) {
		authority, key := keygen(t), keygen(t)
		server := accepting(t, host, nil, "TrustedUserCAKeys "+place(t, host, authority+".pub"))
		beside := certify(t, authority, key, "-n", lab.Login)
		must(t, login(t, server, transport.Credentials{PrivateKeyFile: key}, ""))
		must(t, login(t, server, transport.Credentials{AgentSocket: startAgent(t, key)}, ""))

		elsewhere := writeFile(t, readFile(t, beside))
		must(t, os.Remove(beside))
		wantFailure(t, login(t, server, transport.Credentials{PrivateKeyFile: key}, ""), spec.Denied)
		must(t, login(t, server, transport.Credentials{PrivateKeyFile: key, CertificateFile: elsewhere}, ""))
		must(t, login(t, server, transport.Credentials{PrivateKey: readFile(t, key), Certificate: readFile(t, elsewhere) + "\r\n"}, ""))
		must(t, login(t, server, transport.Credentials{AgentSocket: startAgent(t, key)}, "IdentityFile none\nCertificateFile "+elsewhere))
	})

	t.Run("passwords", func(t *testing.T) {
		host.Run(t, "echo '"+lab.Login+":open sesame' | chpasswd")
		for _, off := range []string{"KbdInteractiveAuthentication no", "PasswordAuthentication no"} {
			must(t, login(t, accepting(t, host, nil, off), transport.Credentials{Password: "open sesame"}, ""))
		}
		both := startSSHD(t, host, "AuthenticationMethods publickey,password")
		credentials := transport.Credentials{PrivateKeyFile: lab.ClientKey(t).File}
		wantFailure(t, login(t, both, credentials, ""), spec.Denied, "asks for password")
		credentials.Password = "open sesame"
		must(t, login(t, both, credentials, ""))
	})

	t.Run("IPv6 and names", func(t *testing.T) {
		for _, address := range []string{host.Address6, "[" + host.Address6 + "]", " " + strings.ToUpper(host.Name) + ".example.com\r\n"} {
			mustDial(t, as(t, lab.Login), transport.Target{Endpoint: transport.Endpoint{Address: address, HostKey: host.HostKey}})
		}
	})

	t.Run("ssh_config", func(t *testing.T) {
		key := keygen(t)
		server := accepting(t, host, []string{key})
		included := writeFile(t, fmt.Sprintf("Host build\n HostName %s\n Port %d\n HostKeyAlias builder\n", host.Address, server.port))
		config := transport.Config{ConfigFile: writeFile(t, fmt.Sprintf(`
Include %s
Match exec false
  User nobody
Match originalhost build exec true
  User %s
  IdentityFile %s
Host %s
  CanonicalizeHostname yes
  CanonicalDomains example.net example.com
Host *.example.com
  User root
  IdentityFile %s
Host *
  UserKnownHostsFile %s
  ControlMaster auto
`, included, lab.Login, key, host.Name, lab.ClientKey(t).File, writeFile(t, "builder,"+host.Name+".example.com "+host.HostKey)))}
		for _, alias := range []string{"build", host.Name} {
			mustDial(t, config, transport.Target{Endpoint: transport.Endpoint{Address: alias}})
		}
		if server.count("Accepted publickey for "+lab.Login) != 1 {
			t.Errorf("the alias did not lead to %s on port %d", lab.Login, server.port)
		}
	})
}
