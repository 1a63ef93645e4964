// Package knownhosts reads known_hosts files the way OpenSSH does, and never
// writes them.
//
// The package of the same name in x/crypto matches a pattern on one port only,
// so "@cert-authority *.example.com" misses a host on port 2222. It also hides
// its entries' markers, which we need in order to ask a host for a key that can
// be verified, and to pin the authority that vouched for it.
package knownhosts

import (
	"crypto/hmac"
	"crypto/sha1" //nolint:gosec // the file format is defined with it
	"encoding/base64"
	"fmt"
	"os"
	"strings"
	"sync"

	"golang.org/x/crypto/ssh"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/transport/sshconfig"
)

// The markers that can start a line.
const (
	Authority = "@cert-authority"
	Revoked   = "@revoked"
)

// Entry is one line that applies to a host.
type Entry struct {
	Marker string // "", Authority or Revoked
	Key    ssh.PublicKey
	Source string // file:line
}

// Name is how a host is spelt in the files.
func Name(host string, port int) string {
	if port == 22 {
		return host
	}
	return fmt.Sprintf("[%s]:%d", host, port)
}

// ReadRevoked reads the file that RevokedHostKeys names, if it is a list of
// public keys. Anything else in it is an error, since that may be a key to refuse.
func ReadRevoked(path string) ([]Entry, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	const limit = 64 << 20
	text, err := spec.ReadText(file, limit)
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", path, err)
	}
	if strings.HasPrefix(text, "SSHKRL") {
		return nil, fmt.Errorf("%s is a binary key revocation list, which is not supported", path)
	}
	var entries []Entry
	for i, line := range strings.Split(text, "\n") {
		if line = strings.TrimSpace(line); line == "" || line[0] == '#' {
			continue
		}
		key, _, _, _, err := ssh.ParseAuthorizedKey([]byte(line))
		if err != nil {
			return nil, fmt.Errorf("line %d of %s is not a public key", i+1, path)
		}
		entries = append(entries, Entry{Marker: Revoked, Key: key, Source: path})
	}
	return entries, nil
}

// Files looks hosts up, parsing a file again only when it has changed. The
// zero value is ready for concurrent use.
type Files struct {
	mu     sync.Mutex
	parsed map[string]file
}

type file struct {
	info  os.FileInfo
	lines map[string][]line // by marker
}

type line struct {
	Entry
	patterns   []string
	salt, hash []byte // instead of patterns
}

// Find lists the entries with that marker for a Name. Like OpenSSH it passes
// over files and lines that it cannot read.
func (f *Files) Find(paths []string, marker, name string) []Entry {
	var entries []Entry
	for _, path := range paths {
		lines := f.load(path)[marker]
		for i := range lines {
			if lines[i].matches(name) {
				entries = append(entries, lines[i].Entry)
			}
		}
	}
	return entries
}

func (f *Files) load(path string) map[string][]line {
	info, err := os.Stat(path)
	if err != nil {
		return nil
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if old, ok := f.parsed[path]; ok && old.info.Size() == info.Size() && old.info.ModTime().Equal(info.ModTime()) {
		return old.lines
	}
	text, err := os.ReadFile(path)
	if err != nil {
		return nil
	}
	lines := map[string][]line{}
	for i, text := range strings.Split(strings.TrimPrefix(string(text), "\ufeff"), "\n") {
		if l, ok := parse(text); ok {
			l.Source = fmt.Sprintf("%s:%d", path, i+1)
			lines[l.Marker] = append(lines[l.Marker], l)
		}
	}
	if f.parsed == nil {
		f.parsed = map[string]file{}
	}
	f.parsed[path] = file{info, lines}
	return lines
}

func parse(text string) (l line, ok bool) {
	fields := strings.Fields(text)
	if len(fields) > 0 && (fields[0] == Authority || fields[0] == Revoked) {
		l.Marker, fields = fields[0], fields[1:]
	}
	if len(fields) < 3 || fields[0][0] == '#' || fields[0][0] == '@' {
		return l, false
	}
	blob, err := base64.StdEncoding.DecodeString(fields[2])
	if err != nil {
		return l, false
	}
	if l.Key, err = ssh.ParsePublicKey(blob); err != nil {
		return l, false
	}
	// OpenSSH also takes the name of an RSA signature algorithm for the type.
	if fields[1] != l.Key.Type() && (l.Key.Type() != ssh.KeyAlgoRSA || !strings.HasPrefix(fields[1], "rsa-sha2-")) {
		return l, false
	}
	hashed, isHashed := strings.CutPrefix(fields[0], "|1|")
	if !isHashed {
		l.patterns = strings.Split(strings.ToLower(fields[0]), ",")
		return l, true
	}
	salt, hash, _ := strings.Cut(hashed, "|")
	if l.salt, err = base64.StdEncoding.DecodeString(salt); err != nil {
		return l, false
	}
	l.hash, err = base64.StdEncoding.DecodeString(hash)
	return l, err == nil
}

func (l *line) matches(name string) bool {
	if l.patterns != nil {
		return sshconfig.Match(l.patterns, name)
	}
	mac := hmac.New(sha1.New, l.salt)
	mac.Write([]byte(name))
	return hmac.Equal(mac.Sum(nil), l.hash)
}
