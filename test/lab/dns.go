//go:build linux

package lab

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"

	"github.com/miekg/dns"
)

// The addresses of the lab's DNS server. Hosts and this process use the first.
const (
	Resolver  = "203.0.113.53"
	Resolver6 = "2001:db8:3::53"

	resolverConfig = "nameserver " + Resolver + "\n"
)

// DNSServer answers for every name, as a recursive resolver would: it follows
// CNAMEs and wildcards, and says NXDOMAIN where it has no record.
type DNSServer struct {
	mu      sync.Mutex
	records []dns.RR
	queries []Query
}

// A Query is a question that the DNS server received.
type Query struct {
	Name string // as it was asked, without the final dot
	Type string // "A", "TXT", ...
	From netip.Addr
}

// DNS returns the lab's server. Tests that run in parallel share it, so they
// need names of their own: see [UniqueName].
func DNS(t T) *DNSServer {
	t.Helper()
	Require(t)
	return current.dns
}

func (w *world) startDNS() error {
	w.dns = &DNSServer{}
	for _, address := range []string{Resolver, Resolver6} {
		if err := addOutsideAddress(netip.MustParseAddr(address)); err != nil {
			return err
		}
		packets, err := net.ListenPacket("udp", net.JoinHostPort(address, "53"))
		if err != nil {
			return err
		}
		streams, err := net.Listen("tcp", net.JoinHostPort(address, "53"))
		if err != nil {
			return err
		}
		go func() { _ = dns.ActivateAndServe(nil, packets, w.dns) }()
		go func() { _ = dns.ActivateAndServe(streams, nil, w.dns) }()
	}
	return nil
}

// Set replaces all records of a name with these addresses, until the test ends.
func (s *DNSServer) Set(t T, name string, addresses ...string) {
	t.Helper()
	s.remove(func(record dns.RR) bool { return strings.EqualFold(record.Header().Name, dns.Fqdn(name)) })
	for _, address := range addresses {
		kind := "A"
		if strings.Contains(address, ":") {
			kind = "AAAA"
		}
		s.Add(t, fmt.Sprintf("%s 60 %s %s", dns.Fqdn(name), kind, address))
	}
}

// Add adds a line of a zone file, until the test ends:
//
//	www.example.com. 5 CNAME cdn.example.net.
func (s *DNSServer) Add(t T, line string) {
	t.Helper()
	added, err := dns.NewRR(line)
	must(t, err)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.records = append(s.records, added)
	t.Cleanup(func() { s.remove(func(record dns.RR) bool { return record == added }) })
}

func (s *DNSServer) remove(matches func(dns.RR) bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.records = slices.DeleteFunc(s.records, matches)
}

// Queries returns the questions so far about a domain and the names below it.
// The empty domain stands for all.
func (s *DNSServer) Queries(domain string) []Query {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(s.queries), func(query Query) bool {
		return !dns.IsSubDomain(dns.Fqdn(domain), dns.Fqdn(query.Name))
	})
}

// ServeDNS implements [dns.Handler].
func (s *DNSServer) ServeDNS(w dns.ResponseWriter, request *dns.Msg) {
	question := request.Question[0]
	reply := new(dns.Msg).SetReply(request)
	reply.RecursionAvailable = true
	s.mu.Lock()
	s.queries = append(s.queries, Query{strings.TrimSuffix(question.Name, "."), dns.TypeToString[question.Qtype], addressOf(w.RemoteAddr().String()).Addr()})
	reply.Answer, reply.Rcode = s.answer(question.Name, question.Qtype)
	s.mu.Unlock()
	if w.RemoteAddr().Network() == "udp" {
		size := dns.MinMsgSize
		if edns := request.IsEdns0(); edns != nil {
			size = int(edns.UDPSize())
		}
		reply.Truncate(size)
	}
	_ = w.WriteMsg(reply)
}

func (s *DNSServer) answer(name string, kind uint16) (answer []dns.RR, code int) {
	const longestChain = 16
	for range longestChain {
		records := s.lookup(name)
		if len(records) == 0 {
			return answer, dns.RcodeNameError
		}
		alias, ok := records[0].(*dns.CNAME)
		if !ok || kind == dns.TypeCNAME {
			return append(answer, slices.DeleteFunc(records, func(record dns.RR) bool { return record.Header().Rrtype != kind })...), dns.RcodeSuccess
		}
		answer, name = append(answer, alias), alias.Target
	}
	return nil, dns.RcodeServerFailure
}

// lookup returns the records of a name, or else of the nearest wildcard.
func (s *DNSServer) lookup(name string) (found []dns.RR) {
	for i, offset := range dns.Split(name) {
		owner := name
		if i > 0 {
			owner = "*." + name[offset:]
		}
		for _, record := range s.records {
			if strings.EqualFold(record.Header().Name, owner) {
				record = dns.Copy(record)
				record.Header().Name = name
				found = append(found, record)
			}
		}
		if len(found) > 0 {
			break
		}
	}
	return found
}
