package sshconfig

import (
	"cmp"
	"context"
	"crypto/sha1" //nolint:gosec // OpenSSH defines the %C token with it
	"encoding/hex"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
)

// Host is what the configuration says about one destination, with OpenSSH's
// defaults filled in and all tokens expanded.
type Host struct {
	HostName          string
	Port              int
	User              string // "" unless the caller or the configuration names one
	HostKeyAlias      string
	KnownHostsFiles   []string
	RevokedHostKeys   string // a file, or ""
	KnownHostsCommand string
	IdentityFiles     []string
	CertificateFiles  []string
	IdentitiesOnly    bool
	IdentityAgent     string // a socket's path, "none", or "" for the usual agent
	ProxyJump         string
	ProxyCommand      string
	Network           string // "tcp", "tcp4" or "tcp6"
}

var (
	defaultIdentities = []string{"~/.ssh/id_rsa", "~/.ssh/id_ecdsa", "~/.ssh/id_ecdsa_sk", "~/.ssh/id_ed25519", "~/.ssh/id_ed25519_sk"}
	token             = regexp.MustCompile(`%.`)
	variable          = regexp.MustCompile(`\$\{\w+\}`)
)

// Resolve evaluates the configuration for `ssh -l user -p port name`. An
// empty user or a zero port is left to the configuration. Name and user can
// reach the user's own commands through %h and %r, so check them first.
func (c *Config) Resolve(ctx context.Context, name, user string, port int) (Host, error) {
	e := &evaluation{local: c.local, original: name, name: name, options: map[string][]string{}}
	if user != "" {
		e.options["user"] = []string{user}
	}
	if port != 0 {
		e.options["port"] = []string{strconv.Itoa(port)}
	}
	for _, file := range c.files {
		e.run(ctx, file)
	}
	hostName, canonical := e.canonicalize(ctx, e.hostName())
	e.name, e.final = hostName, true
	if canonical || e.wantFinal {
		for _, file := range c.files {
			e.run(ctx, file)
		}
	}
	return e.host()
}

func (e *evaluation) host() (Host, error) {
	port, err := strconv.ParseUint(e.port(), 10, 16)
	if err != nil || port == 0 {
		return Host{}, fmt.Errorf("%q is not a valid Port", e.port())
	}
	host := Host{
		HostName:     e.hostName(),
		Port:         int(port),
		User:         e.get("user"),
		HostKeyAlias: strings.ToLower(e.get("hostkeyalias")),
		KnownHostsFiles: append(
			e.paths("userknownhostsfile", "~/.ssh/known_hosts", "~/.ssh/known_hosts2"),
			e.paths("globalknownhostsfile", filepath.Join(SystemDir(), "ssh_known_hosts"), filepath.Join(SystemDir(), "ssh_known_hosts2"))...),
		RevokedHostKeys:   e.path(orNone(e.get("revokedhostkeys"))),
		KnownHostsCommand: orNone(e.get("knownhostscommand")),
		IdentityFiles:     e.paths("identityfile", defaultIdentities...),
		CertificateFiles:  e.paths("certificatefile"),
		IdentitiesOnly:    yes(e.get("identitiesonly")),
		ProxyJump:         e.expand(orNone(e.get("proxyjump"))),
		ProxyCommand:      e.expand(orNone(e.get("proxycommand"))),
		Network:           cmp.Or(map[string]string{"inet": "tcp4", "inet6": "tcp6"}[e.get("addressfamily")], "tcp"),
	}
	switch agent := e.get("identityagent"); {
	case agent == "SSH_AUTH_SOCK":
	case strings.HasPrefix(agent, "$") && !strings.HasPrefix(agent, "${"):
		host.IdentityAgent = cmp.Or(os.Getenv(agent[1:]), "none")
	default:
		host.IdentityAgent = e.path(agent)
	}
	return host, nil
}

func (e *evaluation) hostName() string {
	if e.final {
		return e.name
	}
	name := strings.NewReplacer("%%", "%", "%h", e.original).Replace(cmp.Or(e.get("hostname"), "%h"))
	// known_hosts has an address in its canonical spelling.
	if ip, err := netip.ParseAddr(name); err == nil {
		return ip.String()
	}
	return strings.ToLower(name)
}

func (e *evaluation) port() string { return cmp.Or(e.get("port"), "22") }
func (e *evaluation) user() string { return cmp.Or(e.get("user"), e.local.User) }

func (e *evaluation) paths(keyword string, defaults ...string) []string {
	values := e.options[keyword]
	if values == nil {
		values = defaults
	}
	var paths []string
	for _, value := range values {
		if orNone(value) != "" {
			paths = append(paths, e.path(value))
		}
	}
	return paths
}

func (e *evaluation) path(value string) string {
	return e.local.Path(variable.ReplaceAllStringFunc(e.expand(value), func(reference string) string {
		return os.Getenv(reference[2 : len(reference)-1])
	}))
}

func (e *evaluation) expand(text string) string {
	return token.ReplaceAllStringFunc(text, func(token string) string {
		localHost, _ := os.Hostname() // without one, its tokens are empty
		switch token[1] {
		case '%':
			return "%"
		case 'C':
			sum := sha1.Sum([]byte(localHost + e.hostName() + e.port() + e.user())) //nolint:gosec // names a file
			return hex.EncodeToString(sum[:])
		case 'd':
			return e.local.Home
		case 'h':
			return e.hostName()
		case 'i':
			return strconv.Itoa(os.Getuid())
		case 'k':
			return cmp.Or(e.get("hostkeyalias"), e.original)
		case 'L':
			short, _, _ := strings.Cut(localHost, ".")
			return short
		case 'l':
			return localHost
		case 'n':
			return e.original
		case 'p':
			return e.port()
		case 'r':
			return e.user()
		case 'u':
			return e.local.User
		}
		return token
	})
}

func yes(value string) bool {
	return strings.EqualFold(value, "yes") || strings.EqualFold(value, "true")
}

// orNone turns the keyword that switches an option off into "".
func orNone(value string) string {
	if strings.EqualFold(value, "none") {
		return ""
	}
	return value
}
