//go:build linux

package service

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/sys/unix"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/filter"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/lookup"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/policy"
)

// answeredTypes leaves out HTTPS and SVCB, whose keys let a client hide the
// server's name from us, and the types that list a zone or a network.
var answeredTypes = []uint16{
	dns.TypeA, dns.TypeAAAA, dns.TypeCNAME, dns.TypeSRV, dns.TypeTXT, dns.TypeMX,
	dns.TypeNS, dns.TypeSOA, dns.TypeCAA, dns.TypeNAPTR, dns.TypeTLSA, dns.TypeSSHFP,
}

// serviceLabels matches the start of a name such as _mongodb._tcp.example.com.
var serviceLabels = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^_[\w-]{1,15}\.(_(tcp|udp|tls)\.)?`) })

// questionBuffer holds the bursts that the filter lets in from many sandboxes
// at once. The kernel's default is less than one sandbox's.
const questionBuffer = 8 << 20

func listenForQuestions() (net.PacketConn, error) {
	config := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) error {
		return raw.Control(func(fd uintptr) {
			// A user namespace cannot force it, and gets as much as net.core.rmem_max allows.
			if unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, questionBuffer) != nil {
				_ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_RCVBUF, questionBuffer)
			}
		})
	}}
	return config.ListenPacket(context.Background(), "udp", fmt.Sprint(":", filter.ResolverPort))
}

func (s *Service) serveLookupsUDP() error {
	server := dns.Server{PacketConn: s.lookupsUDP, UDPSize: lookup.PacketSize, Handler: dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
		reply, size := s.answer(s.sandboxAt(w.RemoteAddr()), query), dns.MinMsgSize
		if edns := query.IsEdns0(); edns != nil {
			size = min(int(edns.UDPSize()), lookup.PacketSize)
		}
		reply.Truncate(size)
		_ = w.WriteMsg(reply) // the sandbox may have gone
	})}
	return server.ActivateAndServe()
}

// serveLookupsTCP does not use the library's server, which would allocate
// 64 KiB for any connection that announces a question of that size.
func (s *Service) serveLookupsTCP() error {
	return accept(s.lookupsTCP, func(conn net.Conn) {
		defer conn.Close()
		box := s.sandboxAt(conn.RemoteAddr())
		if box == nil || !box.connections.Take(1) {
			return
		}
		defer box.connections.Give(1)
		for packet := make([]byte, lookup.PacketSize); ; {
			_ = conn.SetDeadline(time.Now().Add(2 * greetingTimeout))
			var size uint16
			if binary.Read(conn, binary.BigEndian, &size) != nil || int(size) > len(packet) {
				return
			}
			var query dns.Msg
			if _, err := io.ReadFull(conn, packet[:size]); err != nil || query.Unpack(packet[:size]) != nil {
				return
			}
			reply := s.answer(box, &query)
			if reply.Truncate(dns.MaxMsgSize); (&dns.Conn{Conn: conn}).WriteMsg(reply) != nil {
				return
			}
		}
	})
}

func (s *Service) answer(box *sandbox, query *dns.Msg) *dns.Msg {
	reply := new(dns.Msg).SetReply(query)
	reply.RecursionAvailable, reply.Rcode = true, dns.RcodeRefused
	if query.IsEdns0() != nil {
		reply.SetEdns0(lookup.PacketSize, false)
	}
	if box == nil || len(query.Question) != 1 || query.Opcode != dns.OpcodeQuery {
		return reply
	}
	q := query.Question[0]
	found := s.lookUp(box, q)
	header := dns.RR_Header{Name: q.Name, Rrtype: q.Qtype, Class: dns.ClassINET, Ttl: found.TTL}
	for _, record := range found.Records {
		*record.Header() = header
	}
	reply.Answer, reply.Rcode = found.Records, found.Rcode
	for _, addr := range found.Addrs {
		if q.Qtype == dns.TypeA {
			reply.Answer = append(reply.Answer, &dns.A{Hdr: header, A: addr.AsSlice()})
		} else {
			reply.Answer = append(reply.Answer, &dns.AAAA{Hdr: header, AAAA: addr.AsSlice()})
		}
	}
	return reply
}

// lookUp refuses with "no such name", the one answer that every client takes
// as final at once: musl waits out its timeout on REFUSED.
func (s *Service) lookUp(box *sandbox, q dns.Question) lookup.Answer {
	found := lookup.Answer{Rcode: dns.RcodeNameError}
	asked, valid := policy.CleanName(q.Name)
	if !valid {
		// The library has escaped whatever is not printable.
		event := lookupEvent(strings.TrimSuffix(q.Name[:min(len(q.Name), 255)], "."), q.Qtype)
		s.record(box, event, policy.Verdict{Rule: "default", Reason: "it is not a host name"})
		return found
	}
	for _, name := range s.candidates(box, asked) {
		verdict := s.rulesOf(box).lookup(name)
		if !verdict.Allowed && !isDenial(verdict) && !lookup.IsAddress(q.Qtype) {
			verdict = s.rulesOf(box).lookup(serviceLabels().ReplaceAllString(name, ""))
		}
		switch {
		case !verdict.Allowed:
			s.record(box, lookupEvent(name, q.Qtype), verdict)
		case q.Qclass != dns.ClassINET || !slices.Contains(answeredTypes, q.Qtype):
			s.record(box, lookupEvent(name, q.Qtype), policy.Verdict{Rule: "default", Reason: "questions of this type get an empty answer"})
			return lookup.Answer{}
		default:
			if found = s.resolve(box, name, q.Qtype, verdict); found.Rcode != dns.RcodeNameError {
				return found
			}
		}
	}
	return found
}

// candidates lists the names to try for a question. For a name with no dot, those
// are the allowed ones in the host's search domains. A pod's search domains come
// first, and apply to names with dots too.
func (s *Service) candidates(box *sandbox, name string) []string {
	dotted := strings.Contains(name, ".")
	if dotted && box.ClusterDNS == nil {
		return []string{name}
	}
	rules := s.rulesOf(box)
	verdict, searched := rules.lookup(name), box.ClusterDNS.Candidates(name)
	if !dotted {
		searched = append(searched, s.names.Candidates(name)...)
	}
	searched = slices.DeleteFunc(searched, func(candidate string) bool { return !rules.lookup(candidate).Allowed })
	switch {
	case isDenial(verdict) || len(searched) == 0:
		return []string{name}
	case !dotted:
		return searched
	case verdict.Allowed:
		return slices.Insert(searched, 0, name)
	}
	return append(searched, name) // so that its refusal is logged, if no other exists
}

func isDenial(verdict policy.Verdict) bool { return strings.HasPrefix(verdict.Rule, "deny") }
