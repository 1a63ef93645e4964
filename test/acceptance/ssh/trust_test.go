//go:build linux

package ssh_test

import (
	"fmt"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/crypto/ssh/knownhosts"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/transport"
	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
)

func TestTrust(t *testing.T) {
	t.Parallel()
	host := lab.NewHost(t)
	name := host.Name + ".example.com"
	authority := keygen(t)
	ed25519, ecdsa, rsa, stranger := keygen(t), keygen(t, "-t", "ecdsa"), keygen(t, "-t", "rsa", "-b", "2048"), keygen(t)
	serve := func(certificateFlags ...string) sshd {
		return startSSHD(t, host,
			"HostKey "+place(t, host, ed25519), "HostKey "+place(t, host, ecdsa), "HostKey "+place(t, host, rsa),
			"HostCertificate "+place(t, host, certify(t, authority, ed25519, append(certificateFlags, "-h")...)))
	}
	server := serve("-n", name)
	expired, misnamed, wildcard := serve("-n", name, "-V", "-2d:-1d"), serve("-n", "other.example.com"), serve("-n", "*.example.com")
	at := func(server sshd, pin string) transport.Target {
		return transport.Target{Endpoint: transport.Endpoint{Address: name, Port: server.port, HostKey: pin}}
	}

	t.Run("known_hosts is read as OpenSSH reads it", func(t *testing.T) {
		for title, test := range map[string]struct {
			server  sshd
			lines   string
			refusal string
		}{
			"plain":                     {server, "HOST ED25519", ""},
			"hashed":                    {server, "HASHED ED25519", ""},
			"a list, in capitals":       {server, "a.example.com,[*.EXAMPLE.COM]:* ED25519 a comment", ""},
			"a pattern":                 {server, "[*.example.co?]:* ED25519", ""},
			"a negated pattern":         {server, "*,!HOST,!NAME ED25519", "unknown host key"},
			"only the ECDSA key":        {server, "HOST ECDSA", ""},
			"only the RSA key":          {server, "HOST RSA", ""},
			"bad lines and CRLF":        {server, "# note\r\nnonsense\r\nHOST ssh-ed25519 !!\r\n@unknown HOST STRANGER\r\n|1|x ED25519\r\n\r\n\tHOST  ED25519\r", ""},
			"an old key, then the new":  {server, "HOST STRANGER\nHOST ED25519", ""},
			"the key of port 22":        {server, "NAME ED25519", ""},
			"another key on port 22":    {server, "NAME STRANGER", "unknown host key"},
			"another port":              {server, "[NAME]:2 ED25519", "unknown host key"},
			"empty":                     {server, "", "unknown host key"},
			"changed":                   {server, "HOST STRANGER", "has changed"},
			"revoked":                   {server, "HOST ED25519\n@revoked * ED25519", "revoked"},
			"an authority":              {server, "@cert-authority *.example.com AUTHORITY", ""},
			"an authority for others":   {server, "@cert-authority *.example.net AUTHORITY", "unknown host key"},
			"an unmarked authority":     {server, "HOST AUTHORITY", "has changed"},
			"a revoked authority":       {server, "@cert-authority * AUTHORITY\n@revoked * AUTHORITY", "revoked"},
			"another authority and key": {server, "@cert-authority * STRANGER\nHOST ED25519", ""},
			"an expired certificate":    {expired, "@cert-authority * AUTHORITY", "expired"},
			"another's certificate":     {misnamed, "@cert-authority * AUTHORITY", "principal"},
			"a certificate for any":     {serve(), "@cert-authority * AUTHORITY", "no principals"},
		} {
			t.Run(title, func(t *testing.T) {
				spelt := fmt.Sprintf("[%s]:%d", name, test.server.port)
				lines := strings.NewReplacer("HOST", spelt, "HASHED", knownhosts.HashHostname(spelt), "NAME", name,
					"ED25519", publicKey(t, ed25519), "ECDSA", publicKey(t, ecdsa), "RSA", publicKey(t, rsa),
					"STRANGER", publicKey(t, stranger), "AUTHORITY", publicKey(t, authority)).Replace(test.lines) + "\n"
				file := writeFile(t, lines)
				config := as(t, lab.Login)
				config.ConfigFile = writeFile(t, "GlobalKnownHostsFile none\nUserKnownHostsFile "+file+
					"\nStrictHostKeyChecking yes\nUpdateHostKeys no\nKexAlgorithms curve25519-sha256\n")

				if _, err := dial(t, config, at(test.server, "")); test.refusal == "" {
					must(t, err)
				} else {
					wantFailure(t, err, spec.Untrusted, test.refusal, "SHA256:")
				}
				if readFile(t, file) != lines {
					t.Error("known_hosts was written to")
				}
				if test.refusal == "no principals" {
					return // OpenSSH refuses these only from 10.3 on
				}
				openssh := lab.Capture(t, exec.Command("ssh", "-F", config.ConfigFile, "-i", lab.ClientKey(t).File,
					"-p", strconv.Itoa(test.server.port), lab.Login+"@"+name, "true"))
				if (openssh.Code == 0) != (test.refusal == "") {
					t.Errorf("OpenSSH disagrees: %s", openssh)
				}
			})
		}
	})

	t.Run("any key of the host, or its authority, can be the pin", func(t *testing.T) {
		for _, pin := range []string{publicKey(t, ed25519), publicKey(t, ecdsa), publicKey(t, rsa), "@cert-authority " + publicKey(t, authority)} {
			if got := mustDial(t, as(t, lab.Login), at(server, pin)).HostKey(); got != pin {
				t.Errorf("pinned %s, but is told to keep %s", pin, got)
			}
		}
	})

	t.Run("a certificate may name hosts by wildcard", func(t *testing.T) {
		mustDial(t, as(t, lab.Login), at(wildcard, "@cert-authority "+publicKey(t, authority)))
	})

	t.Run("a pin overrules known_hosts, but not a revocation", func(t *testing.T) {
		config := as(t, lab.Login)
		config.KnownHostsFile = writeFile(t, "* "+publicKey(t, ed25519)+"\n@revoked * "+publicKey(t, ecdsa))
		_, err := dial(t, config, at(server, publicKey(t, stranger)))
		wantFailure(t, err, spec.Untrusted, "has changed", fingerprint(t, publicKey(t, ed25519)), fingerprint(t, publicKey(t, stranger)))
		_, err = dial(t, config, at(server, publicKey(t, ecdsa)))
		wantFailure(t, err, spec.Untrusted, "revoked")
	})

	t.Run("other sources of trust in ssh_config fail closed", func(t *testing.T) {
		target := at(server, "")
		target.TrustOnFirstUse = true
		for line, text := range map[string]string{
			"RevokedHostKeys " + ed25519 + ".pub":                                         "is revoked",
			"RevokedHostKeys " + writeFile(t, "SSHKRL\n"):                                 "not supported",
			"RevokedHostKeys " + writeFile(t, "\ufeff"+publicKey(t, ed25519)+"\r\n"):      "is revoked",
			"RevokedHostKeys " + writeFile(t, "# cut short\n"+publicKey(t, ed25519)[:30]): "line 2 of",
			"KnownHostsCommand /bin/true":                                                 "unknown host key",
		} {
			config := as(t, lab.Login)
			config.ConfigFile = writeFile(t, "UserKnownHostsFile none\nGlobalKnownHostsFile none\n"+line)
			_, err := dial(t, config, target)
			wantFailure(t, err, spec.Untrusted, text)
		}
	})

	t.Run("first use never covers a changed key, which is not retried", func(t *testing.T) {
		fresh := serve("-n", name)
		target := at(fresh, "")
		target.TrustOnFirstUse, target.WaitForBoot = true, true
		config := as(t, lab.Login)
		config.KnownHostsFile = writeFile(t, "* "+publicKey(t, stranger))
		_, err := dial(t, config, target)
		wantFailure(t, err, spec.Untrusted, "has changed", config.KnownHostsFile+":1")
		if connections, logins := fresh.count("Connection from"), fresh.count("publickey"); connections != 1 || logins != 0 {
			t.Errorf("%d connections and %d offers of a key, want 1 and 0", connections, logins)
		}
		if got := mustDial(t, as(t, lab.Login), target).HostKey(); got != publicKey(t, ed25519) {
			t.Errorf("first use pinned %s", got)
		}
	})
}
