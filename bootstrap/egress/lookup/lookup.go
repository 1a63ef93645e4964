//go:build linux

// Package lookup resolves names as the host does: from its hosts file, and
// then at its DNS servers or the pool's. It judges nothing.
package lookup

import (
	"context"
	"errors"
	"math"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/miekg/dns"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

const (
	// PacketSize is the largest DNS message over UDP. It fits a packet on any link.
	PacketSize = 1232

	// The C library's default timeout, and the longest that it takes from resolv.conf.
	minTimeout = 5 * time.Second
	maxTimeout = 30 * time.Second
	maxAliases = 16
	maxRecords = 256
	// hostsTTL is short, because an edit of the hosts file is expected to work at once.
	hostsTTL = 5
)

// A Client is safe for concurrent use.
type Client struct {
	// Etc is the directory of the files hosts and resolv.conf.
	Etc string

	hosts  watchedFile[map[string][]netip.Addr]
	config watchedFile[*dns.ClientConfig]

	mu sync.Mutex
	// silent holds the servers that have stopped answering, with when each was last tried.
	silent map[netip.AddrPort]time.Time
}

// Answer is the end of a chain of aliases.
type Answer struct {
	// Addrs answers an A or AAAA question, and Records any other.
	Addrs   []netip.Addr
	Records []dns.RR
	// TTL is the shortest in the chain.
	TTL   uint32
	Rcode int
}

// IsEmpty reports whether the answer has no record.
func (a Answer) IsEmpty() bool { return len(a.Addrs)+len(a.Records) == 0 }

// IsAddress reports whether a type of question asks for addresses.
func IsAddress(qtype uint16) bool { return qtype == dns.TypeA || qtype == dns.TypeAAAA }

// Ask resolves a name at the given servers, or else at the host's. A stub on
// loopback, such as systemd-resolved's, works, because the question is sent
// from the host's namespace. Only the name and the type go with it.
func (c *Client) Ask(ctx context.Context, servers []string, name string, qtype uint16) (Answer, error) {
	if addrs := c.fromHosts(name); addrs != nil && IsAddress(qtype) {
		otherFamily := func(addr netip.Addr) bool { return addr.Is4() != (qtype == dns.TypeA) }
		return Answer{Addrs: slices.DeleteFunc(slices.Clone(addrs), otherFamily), TTL: hostsTTL}, nil
	}
	ctx, cancel := context.WithTimeout(ctx, c.timeout())
	defer cancel()
	if len(servers) == 0 {
		servers = c.resolvConf().Servers
	}
	found := Answer{TTL: math.MaxInt32}
	name = dns.Fqdn(name)
	// A server that does not recurse ends its answer at an alias.
	for range maxAliases {
		reply, err := c.exchange(ctx, parseServers(servers), name, qtype)
		if err != nil {
			return Answer{}, err
		}
		found.Rcode = reply.Rcode
		target := found.absorb(reply.Answer, name, qtype)
		if !found.IsEmpty() || target == name || reply.Rcode != dns.RcodeSuccess {
			return found, nil
		}
		name = target
	}
	return Answer{}, errors.New("too many aliases")
}

// timeout is how long the host itself waits for an answer.
func (c *Client) timeout() time.Duration {
	return min(max(time.Duration(c.resolvConf().Timeout)*time.Second, minTimeout), maxTimeout)
}

// absorb follows name through the aliases among the records, takes the records
// at the end of that chain and no others, and returns the chain's last name.
func (a *Answer) absorb(records []dns.RR, name string, qtype uint16) string {
	owned := func(rr dns.RR, rrtype uint16) bool {
		return rr.Header().Rrtype == rrtype && strings.EqualFold(rr.Header().Name, name)
	}
	for range maxAliases {
		i := slices.IndexFunc(records, func(rr dns.RR) bool { return owned(rr, dns.TypeCNAME) })
		if i < 0 || qtype == dns.TypeCNAME {
			break
		}
		if alias, ok := records[i].(*dns.CNAME); ok {
			name, a.TTL = alias.Target, min(a.TTL, alias.Hdr.Ttl)
		}
	}
	for _, rr := range records {
		if !owned(rr, qtype) || len(a.Addrs)+len(a.Records) == maxRecords {
			continue
		}
		a.TTL = min(a.TTL, rr.Header().Ttl)
		var addr netip.Addr
		switch rr := rr.(type) {
		case *dns.A:
			addr, _ = netip.AddrFromSlice(rr.A.To4())
		case *dns.AAAA:
			addr, _ = netip.AddrFromSlice(rr.AAAA)
		default:
			a.Records = append(a.Records, rr)
		}
		if addr.IsValid() && !slices.Contains(a.Addrs, addr) {
			a.Addrs = append(a.Addrs, addr)
		}
	}
	return name
}

func parseServers(texts []string) []netip.AddrPort {
	var servers []netip.AddrPort
	for _, text := range texts {
		if server, err := spec.ParseDNSServer(text); err == nil {
			servers = append(servers, server)
		}
	}
	return servers
}
