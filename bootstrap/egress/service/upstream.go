//go:build linux

package service

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/miekg/dns"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

const (
	// lookupTimeout ends before a client's usual five seconds do.
	lookupTimeout  = 4500 * time.Millisecond
	attemptTimeout = 1500 * time.Millisecond
	maxAliases     = 16
	maxAddresses   = 256
)

// resolution is an answer with its CNAMEs flattened away.
type resolution struct {
	addrs []netip.Addr
	ttl   uint32
	rcode int
}

// ask resolves a name at the given servers, or else at the host's. Nothing of
// the sandbox's question goes with it but the cleaned name and the type.
func ask(ctx context.Context, servers []netip.AddrPort, name string, qtype uint16) (resolution, error) {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	if len(servers) == 0 {
		servers = hostServers()
	}
	found := resolution{ttl: math.MaxInt32}
	name = dns.Fqdn(name)
	// A server that does not recurse ends its answer at an alias.
	for range maxAliases {
		reply, err := exchange(ctx, servers, name, qtype)
		if err != nil {
			return resolution{}, err
		}
		found.rcode = reply.Rcode
		target := found.absorb(reply.Answer, name, qtype)
		if len(found.addrs) > 0 || target == name || reply.Rcode != dns.RcodeSuccess {
			return found, nil
		}
		name = target
	}
	return resolution{}, errors.New("too many aliases")
}

// absorb follows name through the records, takes the addresses at the end of
// that chain and no others, and returns the chain's last name.
func (r *resolution) absorb(records []dns.RR, name string, qtype uint16) string {
	owned := func(rr dns.RR, rrtype uint16) bool {
		return rr.Header().Rrtype == rrtype && strings.EqualFold(rr.Header().Name, name)
	}
	for range maxAliases {
		for _, rr := range records {
			if alias, ok := rr.(*dns.CNAME); ok && owned(rr, dns.TypeCNAME) {
				name, r.ttl = alias.Target, min(r.ttl, alias.Hdr.Ttl)
				break
			}
		}
	}
	for _, rr := range records {
		var addr netip.Addr
		switch rr := rr.(type) {
		case *dns.A:
			addr, _ = netip.AddrFromSlice(rr.A.To4())
		case *dns.AAAA:
			addr, _ = netip.AddrFromSlice(rr.AAAA)
		}
		if addr.IsValid() && owned(rr, qtype) && len(r.addrs) < maxAddresses && !slices.Contains(r.addrs, addr) {
			r.addrs, r.ttl = append(r.addrs, addr), min(r.ttl, rr.Header().Ttl)
		}
	}
	return name
}

// exchange tries the servers in turn, twice over.
func exchange(ctx context.Context, servers []netip.AddrPort, name string, qtype uint16) (reply *dns.Msg, err error) {
	for _, server := range slices.Concat(servers, servers) {
		query := new(dns.Msg).SetQuestion(name, qtype).SetEdns0(ednsSize, false)
		client := dns.Client{Timeout: attemptTimeout}
		reply, _, err = client.ExchangeContext(ctx, query, server.String())
		// An answer that was too long for the packet may also fail to parse.
		if reply != nil && (reply.Truncated || err != nil) {
			client.Net = "tcp"
			reply, _, err = client.ExchangeContext(ctx, query, server.String())
		}
		switch {
		case err != nil:
		case reply.Rcode == dns.RcodeSuccess || reply.Rcode == dns.RcodeNameError:
			return reply, nil
		default:
			err = fmt.Errorf("%s answered %s", server, dns.RcodeToString[reply.Rcode])
		}
	}
	return nil, err
}

// hostServers reads the file each time, since DHCP and VPNs rewrite it. A stub
// on loopback, such as systemd-resolved's, works: we ask from the host's namespace.
func hostServers() []netip.AddrPort {
	var servers []netip.AddrPort
	if config, err := dns.ClientConfigFromFile("/etc/resolv.conf"); err == nil {
		servers = parseServers(config.Servers)
	}
	if len(servers) == 0 {
		return parseServers([]string{"127.0.0.1"}) // as the C library does
	}
	return servers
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
