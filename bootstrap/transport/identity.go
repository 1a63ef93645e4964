package transport

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"golang.org/x/crypto/ssh"
)

// identities gathers the keys to offer to one server. Their order is
// OpenSSH's, since a server allows only MaxAuthTries offers: certificates,
// configured keys, the agent's other keys, and then keys that are only files.
type identities struct {
	dialer       *Dialer
	agent        []ssh.Signer
	certificates []*ssh.Certificate
	held         []ssh.Signer // configured, and held by the agent
	loose        []ssh.Signer // configured, and not
	problems     []string     // why something could not be used
}

func (d *Dialer) identitiesFor(h *hop) (signers []ssh.Signer, problems []string) {
	ids := &identities{dialer: d}
	own := h.credentials
	// A bastion with no secret of its own is offered the hosts' key first.
	keyed := own
	if h.role != roleHost && !own.hasKey() {
		keyed = d.config.Host
	}
	var err error
	ids.agent, err = d.keys.agentKeys(d.local.Path(cmp.Or(own.AgentSocket, keyed.AgentSocket, h.IdentityAgent)))
	ids.note(err)

	for _, c := range slices.Compact([]Credentials{own, keyed}) {
		if c.Certificate != "" {
			ids.note(ids.addCertificate(c.Certificate))
		}
		if c.CertificateFile != "" {
			ids.note(ids.addCertificateFile(d.local.Path(c.CertificateFile)))
		}
	}
	passphrase := cmp.Or(own.Passphrase, keyed.Passphrase)
	if keyed.PrivateKey != "" {
		ids.note(ids.addKey(keyed.PrivateKey, passphrase))
	} else if keyed.PrivateKeyFile != "" {
		ids.note(ids.addKeyFile(d.local.Path(keyed.PrivateKeyFile), passphrase))
	}
	explicit := ids.offer(true)
	if own.hasKey() {
		return explicit, ids.problems
	}

	for _, path := range h.CertificateFiles {
		ids.note(ignoreMissing(ids.addCertificateFile(path)))
	}
	for _, path := range h.IdentityFiles {
		ids.note(ignoreMissing(ids.addKeyFile(path, passphrase)))
	}
	return distinct(append(explicit, ids.offer(h.IdentitiesOnly)...)), ids.problems
}

func (ids *identities) offer(configuredOnly bool) []ssh.Signer {
	configured := slices.Concat(ids.held, ids.loose)
	var certified []ssh.Signer
	for _, cert := range ids.certificates {
		if signer := signerOf(cert.Key, slices.Concat(configured, ids.agent)); signer != nil {
			if signer, err := ssh.NewCertSigner(cert, signer); err == nil {
				certified = append(certified, signer)
			}
		}
	}
	others := slices.DeleteFunc(slices.Clone(ids.agent), func(s ssh.Signer) bool {
		return configuredOnly && signerOf(bareKey(s.PublicKey()), configured) == nil
	})
	return distinct(slices.Concat(certified, ids.held, others, ids.loose))
}

func (ids *identities) addKeyFile(path, passphrase string) error {
	ids.note(ignoreMissing(ids.addCertificateFile(path + "-cert.pub")))
	// A public key, beside the file or in its place, picks a key of the agent.
	for _, path := range []string{path + ".pub", path} {
		text, _ := os.ReadFile(path) // a real problem is reported below
		if public, _, _, _, err := ssh.ParseAuthorizedKey(text); err == nil && ids.addHeld(public) {
			return nil
		}
	}
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	if err := ids.addKey(string(text), passphrase); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

func (ids *identities) addKey(text, passphrase string) error {
	key, err := ids.dialer.keys.parse(text, passphrase)
	if err != nil {
		return err
	}
	if key.public != nil && ids.addHeld(key.public) {
		return nil
	}
	signer, err := key.signer()
	if err == nil {
		ids.loose = append(ids.loose, signer)
	}
	return err
}

func (ids *identities) addHeld(public ssh.PublicKey) bool {
	signer := signerOf(public, ids.agent)
	if signer != nil {
		ids.held = append(ids.held, signer)
	}
	return signer != nil
}

func (ids *identities) addCertificateFile(path string) error {
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	if err := ids.addCertificate(string(text)); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

func (ids *identities) addCertificate(text string) error {
	cert, err := parseCertificate(text)
	if err == nil {
		ids.certificates = append(ids.certificates, cert)
	}
	return err
}

func (ids *identities) note(err error) {
	if err != nil && !slices.Contains(ids.problems, err.Error()) {
		ids.problems = append(ids.problems, err.Error())
	}
}

func ignoreMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

func signerOf(public ssh.PublicKey, signers []ssh.Signer) ssh.Signer {
	if i := slices.IndexFunc(signers, func(s ssh.Signer) bool { return sameKey(s.PublicKey(), public) }); i >= 0 {
		return signers[i]
	}
	return nil
}

func distinct(signers []ssh.Signer) []ssh.Signer {
	var kept []ssh.Signer
	for _, signer := range signers {
		if signerOf(signer.PublicKey(), kept) == nil {
			kept = append(kept, signer)
		}
	}
	return kept
}

func describeKeys(signers []ssh.Signer) string {
	const most = 6
	var described []string
	for _, signer := range signers[:min(len(signers), most)] {
		described = append(described, signer.PublicKey().Type()+" "+ssh.FingerprintSHA256(bareKey(signer.PublicKey())))
	}
	if len(signers) > most {
		described = append(described, fmt.Sprintf("%d more", len(signers)-most))
	}
	return strings.Join(described, ", ")
}
