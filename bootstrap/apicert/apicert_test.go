package apicert

import (
	"crypto/rand"
	"crypto/x509"
	"net"
	"strings"
	"testing"
	"time"
)

var scope = Scope{Domain: "sandboxes.example.com", Address: "192.0.2.11"}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func verify(leaf *x509.Certificate, authority, name string, at time.Time) error {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(authority))
	_, err := leaf.Verify(x509.VerifyOptions{Roots: roots, DNSName: name, CurrentTime: at})
	return err
}

func TestServerCertificatesRenewUnderTheSameAuthority(t *testing.T) {
	key, start := must(NewKey()), time.Now()
	authority := must(must(Load(key)).Authority(scope, start))
	source := must(Load(key)).Renewing(scope)
	if first, second := must(source(start)), must(source(start.Add(day))); first != second {
		t.Error("a fresh certificate was replaced")
	}
	for days := 0; days < 3000; days += 45 {
		now := start.AddDate(0, 0, days)
		for _, name := range []string{"api.sandboxes.example.com", "8000-abc.sandboxes.example.com", "192.0.2.11"} {
			if err := verify(must(source(now)).Leaf, authority, name, now.Add(29*day)); err != nil {
				t.Fatalf("%s on day %d: %v", name, days, err)
			}
		}
	}
}

func TestAnAuthorityVouchesOnlyForItsScope(t *testing.T) {
	host, now := must(Load(must(NewKey()))), time.Now()
	for _, address := range []string{"192.0.2.11", "2001:db8::11", "a.example.net", "com"} {
		authority := must(host.Authority(Scope{scope.Domain, address}, now))
		if err := CheckAuthority(Decode(authority)[0], Scope{scope.Domain, address}, now); err != nil {
			t.Errorf("%s: %v", address, err)
		}
		for other, name := range map[Scope]string{
			{"bank.example.com", address}:  "bank.example.com",
			{scope.Domain, "192.0.2.12"}:   "192.0.2.12",
			{scope.Domain, "2001:db8::12"}: "2001:db8::12",
		} {
			if verify(must(host.Server(other, now)).Leaf, authority, name, now) == nil {
				t.Errorf("the authority of %s vouches for %s", address, name)
			}
		}
	}
}

func TestCheckAuthorityRefusesAWiderOrOlderOne(t *testing.T) {
	host, now := must(Load(must(NewKey()))), time.Now()
	for name, change := range map[string]func(*x509.Certificate){
		"any name":     func(c *x509.Certificate) { c.PermittedDNSDomains = nil },
		"another name": func(c *x509.Certificate) { c.PermittedDNSDomains = []string{scope.Domain, "example.net"} },
		"any address":  func(c *x509.Certificate) { c.PermittedIPRanges = nil },
		"a subnet":     func(c *x509.Certificate) { c.PermittedIPRanges[0].Mask = net.CIDRMask(8, 32) },
		"any use":      func(c *x509.Certificate) { c.ExtKeyUsage = nil },
		"optional":     func(c *x509.Certificate) { c.PermittedDNSDomainsCritical = false },
		"due":          func(c *x509.Certificate) { c.NotAfter = now.Add(700 * day) },
	} {
		template := scope.authority(host.Pin, now)
		change(template)
		der := must(x509.CreateCertificate(rand.Reader, template, template, host.key.Public(), host.key))
		if CheckAuthority(must(x509.ParseCertificate(der)), scope, now) == nil {
			t.Errorf("%s: accepted", name)
		}
	}
}

func TestGivenCertificates(t *testing.T) {
	now := time.Now()
	pair := must(must(Load(must(NewKey()))).Server(scope, now))
	chain, key := Encode(pair.Leaf), must(encodeKey(pair.PrivateKey))
	for _, saved := range []string{key, "\ufeff" + strings.ReplaceAll(key, "\n", "\r\n"), "  " + strings.ReplaceAll(key, "\n", "\n  "), strings.TrimSpace(key)} {
		if got, err := ParseGivenKey(chain, saved); got != key {
			t.Errorf("a key as it was saved: %v", err)
		}
	}
	if _, err := ParseGivenKey(chain, must(NewKey())); err == nil {
		t.Error("another key was accepted")
	}
	must(CheckGiven(chain, scope.Domain, now))
	if _, err := CheckGiven(chain, "other.example.com", now); err == nil {
		t.Error("a certificate for another domain was accepted")
	}
	if _, err := CheckGiven(chain, scope.Domain, now.Add(91*day)); err == nil {
		t.Error("an expired certificate was accepted")
	}
}
