package spec

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"strings"
	"testing"
)

func TestParseCertificatesLosesNone(t *testing.T) {
	public, private, _ := ed25519.GenerateKey(nil)
	der, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{}, &x509.Certificate{}, public, private)
	if err != nil {
		t.Fatal(err)
	}
	one := string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
	for name, saved := range map[string]string{
		"clean":            one,
		"CRLF":             strings.ReplaceAll(one, "\n", "\r\n"),
		"indented":         strings.ReplaceAll(one, "\n", " \n\t"),
		"byte order mark":  byteOrderMark + one,
		"no final newline": strings.TrimSpace(one),
	} {
		if got, err := ParseCertificates(saved + saved); got != one+one {
			t.Errorf("%s: got %q, %v", name, got, err)
		}
	}
	for text, want := range map[string]string{
		"ca.pem":                            `use file("ca.pem")`,
		one + "-----BEGIN PRIVATE KEY-----": "no key",
		one + one[:len(one)/2] + "\n" + one: "certificate 2 of 3",
		one[:40] + one[44:] + one:           "certificate 1 of 2",
	} {
		if _, err := ParseCertificates(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
