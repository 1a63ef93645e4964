package apicert

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// Decode returns the certificates of a PEM bundle that can be read.
func Decode(bundle string) []*x509.Certificate {
	var certificates []*x509.Certificate
	for block, rest := pem.Decode([]byte(bundle)); block != nil; block, rest = pem.Decode(rest) {
		if certificate, err := x509.ParseCertificate(block.Bytes); err == nil {
			certificates = append(certificates, certificate)
		}
	}
	return certificates
}

// Encode returns a certificate as PEM.
func Encode(certificate *x509.Certificate) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate.Raw}))
}

// CheckAuthority accepts an authority that is good for the scope and nothing else,
// and is not due for renewal. Clients will trust it, so a compromised host must not
// be able to slip in one that vouches for other names.
func CheckAuthority(got *x509.Certificate, scope Scope, now time.Time) error {
	want := scope.authority(Pin(got), now)
	switch {
	case !got.IsCA || got.Subject.String() != want.Subject.String() || !got.PermittedDNSDomainsCritical ||
		!slices.Equal(got.PermittedDNSDomains, want.PermittedDNSDomains) || !slices.Equal(got.ExtKeyUsage, want.ExtKeyUsage) ||
		fmt.Sprint(got.PermittedIPRanges, got.ExcludedIPRanges) != fmt.Sprint(want.PermittedIPRanges, want.ExcludedIPRanges):
		return fmt.Errorf("its certificate authority is not limited to %s and %s", scope.Domain, scope.Address)
	case now.Before(got.NotBefore) || got.NotAfter.Sub(now) < authorityRenewal:
		return fmt.Errorf("its certificate authority is valid from %s to %s: check the host's clock",
			got.NotBefore.Format(time.DateOnly), got.NotAfter.Format(time.DateOnly))
	}
	return nil
}

// CheckGiven accepts a user's chain that is valid for the API's name, and returns
// its server certificate.
func CheckGiven(chain, domain string, now time.Time) (*x509.Certificate, error) {
	certificates := Decode(chain)
	if len(certificates) == 0 {
		return nil, errors.New("it holds no certificate")
	}
	leaf := certificates[0]
	switch {
	case leaf.VerifyHostname("api."+domain) != nil:
		return nil, fmt.Errorf("its first certificate is for %q, and not for api.%s: get one for *.%[2]s, and put it before the rest of its chain", leaf.DNSNames, domain)
	case now.After(leaf.NotAfter) || now.Before(leaf.NotBefore):
		return nil, fmt.Errorf("it is valid only from %s to %s: get a current one", leaf.NotBefore.Format(time.DateOnly), leaf.NotAfter.Format(time.DateOnly))
	}
	return leaf, nil
}

// ParseGivenKey cleans a private key as people paste it, and checks that it is
// the chain's. Its errors never quote the key.
func ParseGivenKey(chain, text string) (string, error) {
	var lines []string
	for line := range strings.Lines(strings.TrimPrefix(text, "\ufeff")) {
		lines = append(lines, strings.TrimSpace(line))
	}
	pair, err := tls.X509KeyPair([]byte(chain), []byte(strings.Join(lines, "\n")+"\n"))
	if err != nil {
		return "", spec.Fail("read the private key", err, "Give the certificate's own key, as PEM with no passphrase.")
	}
	return encodeKey(pair.PrivateKey)
}
