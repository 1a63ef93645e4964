package transport

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"golang.org/x/crypto/ssh"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/transport/knownhosts"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/transport/sshconfig"
)

const stepVerify = "verify the host key"

// trust is all that is on record about one server's identity.
type trust struct {
	name string // what a certificate must be issued for
	// own are the keys and authorities of this very server. Another key means
	// that its key has changed.
	own []knownhosts.Entry
	// portless are those of the same name on port 22. OpenSSH accepts them
	// for a port that has no key of its own.
	portless []knownhosts.Entry
	revoked  []knownhosts.Entry
	pinned   bool
	firstUse bool
	// pinnable is false for a ProxyJump host, whose key state cannot hold.
	pinnable bool
}

func (d *Dialer) trustFor(h *hop) (*trust, error) {
	files := h.KnownHostsFiles
	if d.config.KnownHostsFile != "" {
		files = []string{d.local.Path(d.config.KnownHostsFile)}
		if file, err := os.Open(files[0]); err == nil {
			_ = file.Close()
		} else if !errors.Is(err, fs.ErrNotExist) {
			return nil, fail(spec.Untrusted, stepVerify, err, "Make ssh.known_hosts_file readable.")
		}
	}
	t := &trust{name: cmp.Or(h.HostKeyAlias, h.HostName), pinned: h.endpoint.HostKey != "", firstUse: h.firstUse, pinnable: h.role != roleJump}
	// We do not run the command, so we cannot tell that a use is the first.
	t.firstUse = t.firstUse && h.KnownHostsCommand == ""
	name := cmp.Or(h.HostKeyAlias, knownhosts.Name(h.HostName, h.Port))
	t.revoked = append(d.known.Find(files, knownhosts.Revoked, name), d.known.Find(files, knownhosts.Revoked, t.name)...)
	if h.RevokedHostKeys != "" {
		listed, err := knownhosts.ReadRevoked(h.RevokedHostKeys)
		if err != nil {
			return nil, fail(spec.Untrusted, stepVerify, err, "Point RevokedHostKeys in ssh_config at a text file of public keys, or set ssh.config_file.")
		}
		t.revoked = append(t.revoked, listed...)
	}
	if t.pinned {
		pin, err := parseHostKey(h.endpoint.HostKey)
		if err != nil {
			return nil, fail(spec.Untrusted, stepVerify, err, "Correct host_key.")
		}
		t.own = []knownhosts.Entry{pin}
		return t, nil
	}
	keys := d.known.Find(files, "", name)
	t.own = append(d.known.Find(files, knownhosts.Authority, name), keys...)
	if len(keys) == 0 && name != t.name {
		t.portless = append(d.known.Find(files, knownhosts.Authority, t.name), d.known.Find(files, "", t.name)...)
	}
	return t, nil
}

// algorithms asks first for what can be verified. The rest follows, so that a
// server with other keys is reported as changed and not as incompatible.
func (t *trust) algorithms() []string {
	known := slices.Concat(t.own, t.portless)
	hasAuthority := slices.ContainsFunc(known, isAuthority)
	var certified, bare, otherBare, otherCertified []string
	for _, kind := range hostKeyTypes {
		if hasAuthority {
			certified = append(certified, kind.certified...)
		} else {
			otherCertified = append(otherCertified, kind.certified...)
		}
		if slices.ContainsFunc(known, func(e knownhosts.Entry) bool { return !isAuthority(e) && e.Key.Type() == kind.name }) {
			bare = append(bare, kind.bare...)
		} else {
			otherBare = append(otherBare, kind.bare...)
		}
	}
	return slices.Concat(certified, bare, otherBare, otherCertified)
}

// verify judges the key that a server presented, and returns what to pin.
func (t *trust) verify(presented ssh.PublicKey) (string, error) {
	key := bareKey(presented)
	cert, _ := presented.(*ssh.Certificate)
	described := key.Type() + " " + ssh.FingerprintSHA256(key)
	for _, entry := range t.revoked {
		if sameKey(entry.Key, key) || cert != nil && (sameKey(entry.Key, cert) || sameKey(entry.Key, cert.SignatureKey)) {
			return "", fail(spec.Untrusted, stepVerify, fmt.Errorf("the key %s, or its authority, is revoked in %s", described, entry.Source), "Give the host a new key.")
		}
	}
	var badCertificate error
	for _, entry := range slices.Concat(t.own, t.portless) {
		switch {
		case !isAuthority(entry) && sameKey(entry.Key, key):
			return formatHostKey(entry), nil
		case isAuthority(entry) && cert != nil && sameKey(entry.Key, cert.SignatureKey):
			if badCertificate = t.checkCertificate(cert); badCertificate == nil {
				return formatHostKey(entry), nil
			}
		}
	}
	if badCertificate != nil {
		return "", fail(spec.Untrusted, stepVerify, fmt.Errorf("the certificate for the key %s is not valid: %w", described, badCertificate),
			fmt.Sprintf("Issue the host a current certificate for %q, or set its host_key.", t.name))
	}
	return t.verifyUnknown(key, described)
}

// verifyUnknown decides about a key that matches nothing on record.
func (t *trust) verifyUnknown(key ssh.PublicKey, described string) (string, error) {
	pin := formatHostKey(knownhosts.Entry{Key: key})
	if t.pinned {
		return "", fail(spec.Untrusted, stepVerify,
			fmt.Errorf("the host key has changed: it is %s, but %s is expected", described, ssh.FingerprintSHA256(t.own[0].Key)),
			fmt.Sprintf("Someone may be intercepting the connection. If the machine was rebuilt, check the fingerprint on its console and set host_key = %q, or change its instance_id.", pin))
	}
	if i := slices.IndexFunc(t.own, func(e knownhosts.Entry) bool { return !isAuthority(e) }); i >= 0 {
		return "", fail(spec.Untrusted, stepVerify,
			fmt.Errorf("the host key has changed: it is %s, but %s has %s", described, t.own[i].Source, ssh.FingerprintSHA256(t.own[i].Key)),
			"Someone may be intercepting the connection. If the machine was rebuilt, check the fingerprint on its console and replace that line.")
	}
	if t.firstUse {
		return pin, nil
	}
	remedy := "Check the fingerprint on the machine's console, then add the key to known_hosts."
	if t.pinnable {
		remedy = fmt.Sprintf("Check the fingerprint on the machine's console, then set host_key = %q or add the key to known_hosts. Or set trust_on_first_use on the pool.", pin)
	}
	return "", fail(spec.Untrusted, stepVerify, fmt.Errorf("unknown host key %s", described), remedy)
}

// checkCertificate adds OpenSSH's rules to ssh.CertChecker, which takes no
// wildcard as a principal and accepts a signature with SHA-1.
func (t *trust) checkCertificate(cert *ssh.Certificate) error {
	switch {
	case cert.CertType != ssh.HostCert:
		return errors.New("it is a user certificate")
	case cert.Signature.Format == ssh.KeyAlgoRSA:
		return errors.New("it is signed with SHA-1")
	case len(cert.ValidPrincipals) == 0:
		return errors.New("it has no principals, so any host could use it")
	case !sshconfig.Match(cert.ValidPrincipals, t.name):
		return fmt.Errorf("its principals are %q", cert.ValidPrincipals)
	}
	return new(ssh.CertChecker).CheckCert(cert.ValidPrincipals[0], cert)
}

func isAuthority(entry knownhosts.Entry) bool { return entry.Marker == knownhosts.Authority }
