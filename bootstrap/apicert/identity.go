// Package apicert makes and checks the certificates of the network API. The
// provider, the agent and the API's process share it.
//
// Each host has one key, which never leaves it. With that key the host is a
// certificate authority that is good only for the API's domain and the host's own
// address. Clients trust the authority, which lasts for years, so the short-lived
// server certificates that it issues are renewed without their knowing. The same
// key identifies the host to its peers, which pin it.
package apicert

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/hex"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

const (
	day               = 24 * time.Hour
	authorityLifetime = 3650 * day
	serverLifetime    = 90 * day
	// A certificate is replaced when it has less than this left.
	authorityRenewal = 730 * day
	serverRenewal    = 30 * day
	// backdating allows for clients whose clocks are behind.
	backdating = day
)

// An Identity is a host's key.
type Identity struct {
	key *ecdsa.PrivateKey
	// Pin is the SHA-256 of the public key, in hex.
	Pin string
	// peer is the certificate for mutual TLS. Peers check only its public key.
	peer *tls.Certificate
}

// NewKey returns a new host key as PEM.
func NewKey() (string, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return "", err
	}
	return encodeKey(key)
}

func encodeKey(key any) (string, error) {
	der, err := x509.MarshalPKCS8PrivateKey(key)
	return string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der})), err
}

// Load reads a key that NewKey made.
func Load(text string) (*Identity, error) {
	block, _ := pem.Decode([]byte(text))
	if block == nil {
		return nil, errors.New("the host's key is not PEM")
	}
	parsed, err := x509.ParsePKCS8PrivateKey(block.Bytes)
	key, ok := parsed.(*ecdsa.PrivateKey)
	if !ok {
		return nil, errors.Join(errors.New("the host's key is not an ECDSA key"), err)
	}
	template := &x509.Certificate{}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return nil, err
	}
	certificate, err := x509.ParseCertificate(der)
	if err != nil {
		return nil, err
	}
	return &Identity{key: key, Pin: Pin(certificate), peer: &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}}, nil
}

// Pin identifies the key in a certificate.
func Pin(certificate *x509.Certificate) string {
	sum := sha256.Sum256(certificate.RawSubjectPublicKeyInfo)
	return hex.EncodeToString(sum[:])
}

// Among finds the host in a list of peers.
func (i *Identity) Among(peers []spec.APIPeer) (spec.APIPeer, error) {
	for _, peer := range peers {
		if peer.Pin == i.Pin {
			return peer, nil
		}
	}
	return spec.APIPeer{}, spec.Fail("find this host among the API's peers", errors.New("its key is not listed"), "Apply again, which asks each host for its key.")
}

// A Scope is what a host's authority may vouch for.
type Scope struct{ Domain, Address string }

// names leaves out an address that is a single label, such as an SSH alias: as a
// constraint it would permit a whole top-level domain.
func (s Scope) names() (domains []string, addresses []net.IP) {
	domains = []string{s.Domain}
	if address, err := netip.ParseAddr(s.Address); err == nil {
		addresses = append(addresses, address.Unmap().AsSlice())
	} else if name, err := spec.ParseAPIDomain(s.Address); err == nil && name != s.Domain {
		domains = append(domains, name)
	}
	return domains, addresses
}

// authority has the same subject and key ID whenever it is issued, so an older
// copy that a client holds verifies today's server certificates.
func (s Scope) authority(pin string, now time.Time) *x509.Certificate {
	keyID, _ := hex.DecodeString(pin[:40])
	domains, addresses := s.names()
	template := &x509.Certificate{
		Subject:   pkix.Name{CommonName: "sandfleet host " + spec.APIPeer{Pin: pin}.Tag()},
		NotBefore: now.Add(-backdating), NotAfter: now.Add(authorityLifetime),
		SubjectKeyId: keyID, KeyUsage: x509.KeyUsageCertSign, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true,
		PermittedDNSDomainsCritical: true, PermittedDNSDomains: domains,
	}
	for _, address := range addresses {
		template.PermittedIPRanges = append(template.PermittedIPRanges, &net.IPNet{IP: address, Mask: net.CIDRMask(8*len(address), 8*len(address))})
	}
	if len(addresses) == 0 {
		for _, size := range []int{net.IPv4len, net.IPv6len} {
			template.ExcludedIPRanges = append(template.ExcludedIPRanges, &net.IPNet{IP: make(net.IP, size), Mask: make(net.IPMask, size)})
		}
	}
	return template
}

// Authority issues the certificate that clients trust, as PEM.
func (i *Identity) Authority(scope Scope, now time.Time) (string, error) {
	template := scope.authority(i.Pin, now)
	der, err := x509.CreateCertificate(rand.Reader, template, template, i.key.Public(), i.key)
	return Encode(&x509.Certificate{Raw: der}), err
}

// Server issues a server certificate with a new key.
func (i *Identity) Server(scope Scope, now time.Time) (*tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	domains, addresses := scope.names()
	template := &x509.Certificate{
		Subject:   pkix.Name{Organization: []string{"sandfleet"}},
		NotBefore: now.Add(-backdating), NotAfter: now.Add(serverLifetime),
		DNSNames: append(domains, "*."+scope.Domain), IPAddresses: addresses,
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}, BasicConstraintsValid: true,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, scope.authority(i.Pin, now), key.Public(), i.key)
	if err != nil {
		return nil, fmt.Errorf("issue the server certificate: %w", err)
	}
	leaf, err := x509.ParseCertificate(der)
	return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf}, err
}
