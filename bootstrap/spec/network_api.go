package spec

import (
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"strconv"
	"strings"
	"sync"
)

// KindAPI is the kind of the network API.
const KindAPI Kind = "api"

// API is what a host needs to serve the network API. It is the same on every
// host of a pool, and each finds itself among the peers by its key.
type API struct {
	Domain string `json:"domain"`
	Port   int    `json:"port"`
	// ListenAddress is empty for all of the host's addresses.
	ListenAddress string `json:"listen_address,omitempty"`
	// DefaultProfile is the name of the profile for a client that names none.
	DefaultProfile string `json:"default_profile,omitempty"`
	// Certificate is a PEM chain. Without it each host issues its own.
	Certificate string    `json:"certificate,omitempty"`
	Peers       []APIPeer `json:"peers"`
}

// An APIPeer is one host that serves the API.
type APIPeer struct {
	Name    string `json:"name"`
	Address string `json:"address"`
	// Pin is the SHA-256 of the host's public key, in hex.
	Pin string `json:"pin"`
}

// APITagLength is the number of characters of a sandbox's ID that name its host.
const APITagLength = 12

// Tag starts the ID of each sandbox on the host. It comes from the host's key,
// so it does not change with the host's name, address or place in the pool.
func (p APIPeer) Tag() string { return p.Pin[:min(len(p.Pin), APITagLength)] }

// Endpoint is where a peer listens.
func (a API) Endpoint(peer APIPeer) string {
	return net.JoinHostPort(peer.Address, strconv.Itoa(a.Port))
}

// APISecrets come with a change to an API that has a Certificate.
type APISecrets struct {
	PrivateKey string `json:"private_key"`
}

// APIConfig is the file that the API's process reads.
type APIConfig struct {
	Format int `json:"format"`
	API
	// HostKey is this host's own key, and PrivateKey that of the Certificate. Both are PEM.
	HostKey    string `json:"host_key"`
	PrivateKey string `json:"private_key,omitempty"`
}

// APIStatusPath is where the API's process answers its peers with an APIStatus.
const APIStatusPath = "/status"

// APIStatus says what the API's process is serving.
type APIStatus struct {
	// Hash is that of the API which it has loaded.
	Hash string `json:"hash"`
}

// An APIQuery asks a host for its certificate authority, which makes the host's
// key if there is none. With CheckPeers it asks which peers the host cannot reach.
type APIQuery struct {
	Domain     string `json:"domain,omitempty"`
	Address    string `json:"address,omitempty"`
	CheckPeers bool   `json:"check_peers,omitempty"`
}

// APIAnswer is the answer to an APIQuery.
type APIAnswer struct {
	Authority string `json:"authority,omitempty"`
	// Unreachable has the cause for each peer, by name.
	Unreachable map[string]string `json:"unreachable,omitempty"`
}

// maxAPIDomain leaves room for a label of 63 characters, for a port and an ID.
const maxAPIDomain = 253 - 64

// domainPattern is compiled on first use, because every command of the agent would pay for it.
var domainPattern = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^([a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?\.)+[a-z]([a-z0-9-]{0,61}[a-z0-9])?$`)
})

// ParseAPIDomain reads a DNS name of at least two labels.
func ParseAPIDomain(text string) (string, error) {
	domain := strings.TrimSuffix(strings.ToLower(strings.TrimSpace(text)), ".")
	if len(domain) > maxAPIDomain || !domainPattern().MatchString(domain) {
		return "", fmt.Errorf(`%q is not a domain: write a name such as "sandboxes.example.com", of at most %d characters, with no scheme, port or "*."`, text, maxAPIDomain)
	}
	return domain, nil
}

// ParseListenAddress reads an IP address.
func ParseListenAddress(text string) (string, error) {
	address, err := netip.ParseAddr(strings.TrimSpace(text))
	if err != nil {
		return "", fmt.Errorf(`%q is not an IP address: write one such as "192.0.2.11", with no port`, text)
	}
	return address.String(), nil
}

// ParsePeerAddress reads an IP address or a DNS name.
func ParsePeerAddress(text string) (string, error) {
	if address, err := ParseListenAddress(text); err == nil {
		return address, nil
	}
	if _, err := ParseAPIDomain(strings.TrimSpace(text) + ".example"); err != nil {
		return "", fmt.Errorf(`%q is neither an IP address nor a host name: write one such as "192.0.2.11", with no port`, text)
	}
	return strings.ToLower(strings.TrimSpace(text)), nil
}
