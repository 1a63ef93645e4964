package transport

import (
	"crypto/rand"
	"testing"

	"golang.org/x/crypto/ssh"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/transport/knownhosts"
	"github.com/sandfleet/terraform-provider-sandfleet/test/sshserver"
)

// sshd refuses to load most of these, so they are judged without a server.
func TestUnfitCertificatesAreRefused(t *testing.T) {
	authority, _ := sshserver.NewKey(t)
	key, _ := sshserver.NewKey(t)
	other, _ := sshserver.NewKey(t)
	trust := &trust{name: "host", firstUse: true, own: []knownhosts.Entry{{Marker: knownhosts.Authority, Key: authority.PublicKey()}}}
	issue := func(edit func(*ssh.Certificate)) *ssh.Certificate {
		cert := &ssh.Certificate{Key: key.PublicKey(), CertType: ssh.HostCert, ValidPrincipals: []string{"host"}, ValidBefore: ssh.CertTimeInfinity}
		edit(cert)
		if err := cert.SignCert(rand.Reader, authority); err != nil {
			t.Fatal(err)
		}
		return cert
	}
	forged := issue(func(*ssh.Certificate) {})
	if _, err := trust.verify(forged); err != nil {
		t.Fatal(err)
	}
	forged.Key = other.PublicKey()
	nameless := issue(func(*ssh.Certificate) {})
	nameless.ValidPrincipals = nil // the library signs no such thing

	for text, cert := range map[string]*ssh.Certificate{
		"does not verify":  forged,
		"no principals":    nameless,
		"user certificate": issue(func(c *ssh.Certificate) { c.CertType = ssh.UserCert }),
		"critical option":  issue(func(c *ssh.Certificate) { c.CriticalOptions = map[string]string{"unheard-of": ""} }),
		"not yet valid":    issue(func(c *ssh.Certificate) { c.ValidAfter = 1 << 40 }),
	} {
		_, err := trust.verify(cert)
		wantFailure(t, err, spec.Untrusted, text)
	}
}
