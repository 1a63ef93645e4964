package transport

import (
	"strings"
	"testing"

	"golang.org/x/crypto/ssh"

	"github.com/sandfleet/terraform-provider-sandfleet/test/sshserver"
)

func TestPastedPrivateKeys(t *testing.T) {
	signer, key := sshserver.NewKey(t)
	for name, text := range map[string]string{
		"CRLF":             strings.ReplaceAll(key, "\n", "\r\n"),
		"indented":         "\n  " + strings.ReplaceAll(key, "\n", " \n\t"),
		"on one line":      strings.ReplaceAll(key, "\n", " "),
		"escaped newlines": strings.ReplaceAll(key, "\n", `\r\n`),
		"byte order mark":  "\ufeff" + strings.TrimSpace(key),
	} {
		if got, err := parsePrivateKey(text, ""); err != nil || !sameKey(got.public, signer.PublicKey()) {
			t.Errorf("%s: %v", name, err)
		}
	}
	for text, want := range map[string]string{
		string(ssh.MarshalAuthorizedKey(signer.PublicKey())): "public key",
		key[:len(key)/2]:               "BEGIN line to its END line",
		key[:100] + key[200:]:          "damaged",
		"PuTTY-User-Key-File-3: ssh-…": "puttygen",
	} {
		if err := CheckPrivateKey(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestPastedHostKeys(t *testing.T) {
	signer, private := sshserver.NewKey(t)
	other, _ := sshserver.NewKey(t)
	key := strings.TrimSpace(string(ssh.MarshalAuthorizedKey(signer.PublicKey())))
	otherKey := string(ssh.MarshalAuthorizedKey(other.PublicKey()))
	for text, want := range map[string]string{
		key:                                    key,
		"  " + key + " root@build\r\n":         key,
		strings.Replace(key, " ", " \t ", 1):   key,
		"\ufeff" + key:                         key,
		"\ufeff@cert-authority * " + key:       "@cert-authority " + key,
		"\ufeff# " + otherKey + key:            key,
		"[192.0.2.1]:2222 " + key:              key,
		"|1|c2FsdA==|aGFzaA== " + key:          key,
		"# " + otherKey + "host " + key + "\n": key,
		"@cert-authority *.example.com " + key: "@cert-authority " + key,
	} {
		if got, err := NormalizeHostKey(text); got != want {
			t.Errorf("%q: got %q, %v", text, got, err)
		}
	}
	for text, want := range map[string]string{
		"":                    "expected",
		key[:len(key)-8]:      "expected",
		private:               "private key",
		"@revoked * " + key:   "revoked",
		key + "\n" + otherKey: "several hosts",
		ssh.FingerprintSHA256(signer.PublicKey()): "fingerprint",
	} {
		if _, err := NormalizeHostKey(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func TestAddressesAndUsers(t *testing.T) {
	for _, address := range []string{"192.0.2.1", " Host.Example.com.\r\n", "my_alias", "2001:db8::1", "[2001:db8::1]", "fe80::1%eth0"} {
		if err := CheckAddress(address); err != nil {
			t.Error(err)
		}
	}
	for _, address := range []string{"", "a b", "-oProxyCommand=x", "a;b", "$(id)", "fe80::1%$(id)", "ops@host", "host:22", "ssh://host", "192.0.2.1/24", "192.0.2.256"} {
		if CheckAddress(address) == nil {
			t.Errorf("the address %q was accepted", address)
		}
	}
	for _, user := range []string{"ops", "ec2-user", "first.last@example.com", `CORP\ops`} {
		if err := CheckUser(user); err != nil {
			t.Error(err)
		}
	}
	for _, user := range []string{"", "-l", "a b", "a;b", "a$HOME", "a'b"} {
		if CheckUser(user) == nil {
			t.Errorf("the user %q was accepted", user)
		}
	}
}
