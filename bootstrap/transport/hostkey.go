package transport

import (
	"bytes"
	"encoding/base64"
	"errors"
	"slices"
	"strings"

	"golang.org/x/crypto/ssh"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/transport/knownhosts"
)

// hostKeyTypes pairs each type of host key, best first, with the algorithms
// that ask a server for it, bare and in a certificate.
var hostKeyTypes = []hostKeyType{
	{ssh.KeyAlgoED25519, []string{ssh.KeyAlgoED25519}, []string{ssh.CertAlgoED25519v01}},
	{ssh.KeyAlgoECDSA256, []string{ssh.KeyAlgoECDSA256}, []string{ssh.CertAlgoECDSA256v01}},
	{ssh.KeyAlgoECDSA384, []string{ssh.KeyAlgoECDSA384}, []string{ssh.CertAlgoECDSA384v01}},
	{ssh.KeyAlgoECDSA521, []string{ssh.KeyAlgoECDSA521}, []string{ssh.CertAlgoECDSA521v01}},
	{ssh.KeyAlgoRSA, []string{ssh.KeyAlgoRSASHA512, ssh.KeyAlgoRSASHA256}, []string{ssh.CertAlgoRSASHA512v01, ssh.CertAlgoRSASHA256v01}},
}

type hostKeyType struct {
	name            string
	bare, certified []string
}

// NormalizeHostKey turns a public key as people paste it into the form kept
// in state: "TYPE BASE64", after "@cert-authority " for an authority. It takes
// a .pub file, a known_hosts line, or the output of ssh-keyscan for one host,
// of which it keeps the best key.
func NormalizeHostKey(text string) (string, error) {
	entry, err := parseHostKey(text)
	if err != nil {
		return "", err
	}
	return formatHostKey(entry), nil
}

func parseHostKey(text string) (knownhosts.Entry, error) {
	switch {
	case strings.Contains(text, "PRIVATE KEY"):
		return knownhosts.Entry{}, errors.New("this is a private key: give the public one, from the .pub file")
	case strings.Contains(text, knownhosts.Revoked):
		return knownhosts.Entry{}, errors.New("this key is marked as revoked")
	}
	var entries []knownhosts.Entry
	for line := range strings.Lines(strings.TrimPrefix(text, "\ufeff")) {
		if entry, ok := hostKeyIn(strings.Fields(line)); ok {
			entries = append(entries, entry)
		}
	}
	for _, kind := range hostKeyTypes {
		entries := slices.DeleteFunc(slices.Clone(entries), func(e knownhosts.Entry) bool { return e.Key.Type() != kind.name })
		if slices.ContainsFunc(entries, func(e knownhosts.Entry) bool { return !sameKey(e.Key, entries[0].Key) }) {
			return knownhosts.Entry{}, errors.New("these are the keys of several hosts: give one")
		}
		if len(entries) > 0 {
			return entries[0], nil
		}
	}
	if strings.Contains(text, "SHA256:") {
		return knownhosts.Entry{}, errors.New("this is a fingerprint: give the whole key, as ssh-keyscan prints it")
	}
	return knownhosts.Entry{}, errors.New(`expected an Ed25519, ECDSA or RSA public key such as "ssh-ed25519 AAAA...", as ssh-keyscan prints it`)
}

func hostKeyIn(fields []string) (knownhosts.Entry, bool) {
	var entry knownhosts.Entry
	for _, field := range fields {
		if field[0] == '#' {
			break
		}
		if field == knownhosts.Authority {
			entry.Marker = field
		}
		blob, err := base64.StdEncoding.DecodeString(field)
		if err != nil {
			continue
		}
		if key, err := ssh.ParsePublicKey(blob); err == nil {
			entry.Key = bareKey(key)
			return entry, true
		}
	}
	return entry, false
}

func formatHostKey(entry knownhosts.Entry) string {
	return strings.TrimSpace(entry.Marker + " " + string(ssh.MarshalAuthorizedKey(entry.Key)))
}

func bareKey(key ssh.PublicKey) ssh.PublicKey {
	// Parsing again also unwraps the type in which ssh-agent's keys come.
	if parsed, err := ssh.ParsePublicKey(key.Marshal()); err == nil {
		if cert, ok := parsed.(*ssh.Certificate); ok {
			return cert.Key
		}
	}
	return key
}

func sameKey(a, b ssh.PublicKey) bool { return bytes.Equal(a.Marshal(), b.Marshal()) }
