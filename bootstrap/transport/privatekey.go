package transport

import (
	"crypto/x509"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"sync"

	"golang.org/x/crypto/ssh"
)

var (
	pemBlock  = regexp.MustCompile(`(?s)-----BEGIN ([A-Z0-9 ]*PRIVATE KEY)-----(.*?)-----END `)
	pemHeader = regexp.MustCompile(`(Proc-Type|DEK-Info): *\S+`)

	errNoPassphrase = errors.New("the key is encrypted, and neither is a passphrase set nor does ssh-agent hold it")
)

// privateKey is a key that is decrypted when it is first needed, and once:
// the key derivation is slow by design.
type privateKey struct {
	public ssh.PublicKey // nil if even that is encrypted
	signer func() (ssh.Signer, error)
}

// CheckPrivateKey says why text is not a private key. It does not decrypt.
func CheckPrivateKey(text string) error {
	_, err := parsePrivateKey(text, "")
	return err
}

func parsePrivateKey(text, passphrase string) (*privateKey, error) {
	encoded, err := tidyPEM(text)
	if err != nil {
		return nil, err
	}
	signer, err := ssh.ParsePrivateKey(encoded)
	if err == nil {
		return &privateKey{signer.PublicKey(), func() (ssh.Signer, error) { return signer, nil }}, nil
	}
	encrypted, ok := errors.AsType[*ssh.PassphraseMissingError](err)
	if !ok {
		return nil, fmt.Errorf("the key is damaged, or of a type that only ssh-agent can use: %w", err)
	}
	return &privateKey{encrypted.PublicKey, sync.OnceValues(func() (ssh.Signer, error) {
		if passphrase == "" {
			return nil, errNoPassphrase
		}
		signer, err := ssh.ParsePrivateKeyWithPassphrase(encoded, []byte(passphrase))
		if errors.Is(err, x509.IncorrectPasswordError) {
			return nil, errors.New("the passphrase is wrong")
		}
		return signer, err
	})}, nil
}

// tidyPEM undoes what editors, heredocs and secret stores do to a key: CRLF,
// indentation, and line breaks turned into blanks or into a literal \n.
func tidyPEM(text string) ([]byte, error) {
	text = strings.NewReplacer(`\r`, "", `\n`, "\n").Replace(text)
	block := pemBlock.FindStringSubmatch(text)
	switch {
	case strings.HasPrefix(text, "PuTTY-"):
		return nil, errors.New("this is a PuTTY key: export it in OpenSSH format with puttygen")
	case block == nil && strings.Contains(text, " AAAA"):
		return nil, errors.New("this is a public key: give the private one")
	case block == nil:
		return nil, errors.New("expected a private key, from its BEGIN line to its END line")
	case block[1] == "ENCRYPTED PRIVATE KEY":
		return nil, errors.New("the key is in encrypted PKCS #8 format: rewrite it with `ssh-keygen -p -f FILE`, or add it to ssh-agent")
	}
	var headers strings.Builder
	for _, header := range pemHeader.FindAllString(block[2], -1) {
		headers.WriteString(header + "\n")
	}
	body := strings.Join(strings.Fields(pemHeader.ReplaceAllString(block[2], "")), "")
	return fmt.Appendf(nil, "-----BEGIN %[1]s-----\n%[2]s\n%[3]s\n-----END %[1]s-----\n", block[1], headers.String(), body), nil
}

// CheckCertificate says why text is not an OpenSSH user certificate.
func CheckCertificate(text string) error {
	_, err := parseCertificate(text)
	return err
}

func parseCertificate(text string) (*ssh.Certificate, error) {
	key, _, _, _, err := ssh.ParseAuthorizedKey([]byte(text))
	if cert, ok := key.(*ssh.Certificate); err == nil && ok && cert.CertType == ssh.UserCert {
		return cert, nil
	}
	return nil, errors.New("expected a user certificate, as in the -cert.pub file that ssh-keygen -s writes")
}
