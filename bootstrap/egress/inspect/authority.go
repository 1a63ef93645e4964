//go:build linux

package inspect

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"math/big"
	"net"
	"slices"
	"strings"
	"sync"
	"time"
)

const (
	// Server certificates are backdated, for guests whose clocks are behind.
	backdate       = 24 * time.Hour
	serverLifetime = 30 * 24 * time.Hour
	maxCached      = 1024
)

// Authority signs the certificates that the proxy shows to sandboxes.
type Authority struct {
	key, serverKey *ecdsa.PrivateKey
	issuer         x509.Certificate

	mu     sync.Mutex
	issued map[string]*tls.Certificate
}

// NewKey returns the key for a new Authority, as PEM.
func NewKey() ([]byte, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	der, err := x509.MarshalECPrivateKey(key)
	return pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: der}), err
}

// OpenAuthority takes what NewKey returns.
func OpenAuthority(keyPEM []byte) (*Authority, error) {
	var der []byte
	if block, _ := pem.Decode(keyPEM); block != nil {
		der = block.Bytes
	}
	key, err := x509.ParseECPrivateKey(der)
	if err != nil {
		return nil, fmt.Errorf("read the authority's key: %w", err)
	}
	public, err := key.PublicKey.Bytes()
	if err != nil {
		return nil, err
	}
	id := sha256.Sum256(public)
	a := &Authority{key: key, issued: map[string]*tls.Certificate{}, issuer: x509.Certificate{
		Subject:      pkix.Name{Organization: []string{"sandfleet"}, CommonName: fmt.Sprintf("sandfleet gateway %x", id[:6])},
		SubjectKeyId: id[:20], IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true, KeyUsage: x509.KeyUsageCertSign,
		// Trust in it ends with its host's policies, so it needs no renewal.
		NotBefore: time.Date(2020, 1, 1, 0, 0, 0, 0, time.UTC), NotAfter: time.Date(2120, 1, 1, 0, 0, 0, 0, time.UTC),
	}}
	a.serverKey, err = ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	return a, err
}

// Certificate returns a root, as PEM, that is good only for a policy's domains
// and the names below them. The same domains give the same bytes. All of an
// Authority's roots have one name and key, so a program that has loaded an older
// one keeps trusting the names in it.
func (a *Authority) Certificate(domains []string) (string, error) {
	root := a.issuer
	serial := sha256.Sum256([]byte(strings.Join(domains, " ")))
	root.SerialNumber, root.PermittedDNSDomainsCritical = new(big.Int).SetBytes(serial[:16]), true
	for _, length := range []int{net.IPv4len, net.IPv6len} {
		root.ExcludedIPRanges = append(root.ExcludedIPRanges, &net.IPNet{IP: make(net.IP, length), Mask: make(net.IPMask, length)})
	}
	if !slices.Contains(domains, "*") {
		for _, domain := range domains {
			root.PermittedDNSDomains = append(root.PermittedDNSDomains, strings.TrimPrefix(domain, "*."))
		}
	}
	// With no source of randomness, the signature is the deterministic one of RFC 6979.
	der, err := x509.CreateCertificate(nil, &root, &root, &a.key.PublicKey, a.key)
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})), err
}

func (a *Authority) serverCertificate(name string) (*tls.Certificate, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	now := time.Now()
	if cached := a.issued[name]; cached != nil && now.Sub(cached.Leaf.NotBefore.Add(backdate)).Abs() < backdate/2 {
		return cached, nil
	}
	public, err := a.serverKey.PublicKey.Bytes()
	if err != nil {
		return nil, err
	}
	id := sha256.Sum256(public)
	der, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{
		Subject: pkix.Name{Organization: []string{"sandfleet"}}, DNSNames: []string{name}, SubjectKeyId: id[:20], BasicConstraintsValid: true,
		NotBefore: now.Add(-backdate), NotAfter: now.Add(serverLifetime),
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}, &a.issuer, &a.serverKey.PublicKey, a.key)
	if err != nil {
		return nil, err
	}
	leaf, err := x509.ParseCertificate(der)
	if err != nil {
		return nil, err
	}
	if len(a.issued) >= maxCached {
		clear(a.issued)
	}
	a.issued[name] = &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: a.serverKey, Leaf: leaf}
	return a.issued[name], nil
}
