package spec

import (
	"crypto/x509"
	"errors"
	"fmt"
	"strings"
)

// byteOrderMark starts many a file that was saved on Windows.
const byteOrderMark = "\ufeff"

// ParseCertificates cleans a PEM bundle as people paste it. It refuses one with
// a damaged certificate, which Go would pass over without a word.
func ParseCertificates(text string) (string, error) {
	const begin = "-----BEGIN CERTIFICATE-----"
	var lines []string
	for line := range strings.Lines(strings.TrimSpace(strings.ReplaceAll(text, byteOrderMark, ""))) {
		lines = append(lines, strings.TrimSpace(line))
	}
	// A file with no final newline runs into the next one.
	text = strings.ReplaceAll(strings.Join(lines, "\n"), "-----"+begin, "-----\n"+begin) + "\n"
	certificates := strings.Split(text, begin)[1:]
	if strings.Contains(text, "PRIVATE KEY") || len(certificates) == 0 {
		return "", errors.New(`expected PEM certificates and no key: use file("ca.pem") for the content of a file`)
	}
	for i, rest := range certificates {
		if !x509.NewCertPool().AppendCertsFromPEM([]byte(begin + rest)) {
			return "", fmt.Errorf("certificate %d of %d cannot be read: copy it again from its BEGIN line to its END line, or remove it", i+1, len(certificates))
		}
	}
	return text, nil
}
