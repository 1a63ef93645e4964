//go:build linux

package lab

import (
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"golang.org/x/crypto/ssh"
)

func (w *world) createIdentities() (err error) {
	if w.key, err = newKey(filepath.Join(w.dir, "id_ed25519")); err != nil {
		return err
	}
	if w.ca, err = newCA(w.dir); err != nil {
		return err
	}
	return os.Setenv("SSL_CERT_FILE", w.ca.File)
}

// A Key is an SSH key pair.
type Key struct {
	File    string // holds Private
	Private string // OpenSSH's PEM form
	Public  string // as in authorized_keys, without a newline
	Signer  ssh.Signer
}

// ClientKey returns the key that every login on every host accepts.
func ClientKey(t T) Key {
	t.Helper()
	Require(t)
	return current.key
}

// NewKey returns a key that no host knows.
func NewKey(t T) Key {
	t.Helper()
	Require(t)
	key, err := newKey(filepath.Join(current.dir, "id_"+rand.Text()))
	must(t, err)
	return key
}

func newKey(path string) (Key, error) {
	_, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return Key{}, err
	}
	block, err := ssh.MarshalPrivateKey(private, "")
	if err != nil {
		return Key{}, err
	}
	key := Key{File: path, Private: string(pem.EncodeToMemory(block))}
	if key.Signer, err = ssh.NewSignerFromKey(private); err != nil {
		return Key{}, err
	}
	key.Public = strings.TrimSpace(string(ssh.MarshalAuthorizedKey(key.Signer.PublicKey())))
	return key, errors.Join(writeFile(path, key.Private, 0o600), writeFile(path+".pub", key.Public+"\n", 0o644))
}

// A CA signs the certificates of outside servers.
type CA struct {
	PEM  string
	File string // holds PEM

	certificate *x509.Certificate
	key         *ecdsa.PrivateKey
}

// PublicCA plays the web's public authorities: hosts, the lab's image, this
// process and its children all trust it.
func PublicCA(t T) *CA {
	t.Helper()
	Require(t)
	return current.ca
}

// NewCA returns an authority that nothing trusts, like a company's own.
func NewCA(t T) *CA {
	t.Helper()
	Require(t)
	ca, err := newCA(current.dir)
	must(t, err)
	return ca
}

func newCA(dir string) (ca *CA, err error) {
	id := rand.Text()
	ca = &CA{File: filepath.Join(dir, "ca-"+id+".pem")}
	if ca.key, err = ecdsa.GenerateKey(elliptic.P256(), rand.Reader); err != nil {
		return nil, err
	}
	template := certificateTemplate("sandfleet lab " + id)
	template.IsCA, template.BasicConstraintsValid, template.KeyUsage = true, true, x509.KeyUsageCertSign
	der, err := x509.CreateCertificate(rand.Reader, template, template, ca.key.Public(), ca.key)
	if err != nil {
		return nil, err
	}
	if ca.certificate, err = x509.ParseCertificate(der); err != nil {
		return nil, err
	}
	ca.PEM = string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
	return ca, writeFile(ca.File, ca.PEM, 0o644)
}

// serverKey is RSA for the sake of busybox, and shared because those are slow to make.
var serverKey = sync.OnceValues(func() (*rsa.PrivateKey, error) { return rsa.GenerateKey(rand.Reader, 2048) })

// Issue returns a server certificate for names and addresses.
func (ca *CA) Issue(t T, names ...string) tls.Certificate {
	t.Helper()
	key, err := serverKey()
	must(t, err)
	template := certificateTemplate(names[0])
	template.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}
	for _, name := range names {
		if ip := net.ParseIP(name); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, name)
		}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, ca.certificate, key.Public(), ca.key)
	must(t, err)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}
}

// Transport returns an HTTP transport that trusts only this authority.
func (ca *CA) Transport() *http.Transport {
	roots := x509.NewCertPool()
	roots.AddCert(ca.certificate)
	return &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}
}

func certificateTemplate(name string) *x509.Certificate {
	now := time.Now()
	return &x509.Certificate{Subject: pkix.Name{CommonName: name}, NotBefore: now.Add(-time.Hour), NotAfter: now.AddDate(0, 1, 0)}
}
