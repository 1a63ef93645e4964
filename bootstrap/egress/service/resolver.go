//go:build linux

package service

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"syscall"

	"github.com/miekg/dns"
	"golang.org/x/sys/unix"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/eventlog"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/filter"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/policy"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// ednsSize fits a packet on any link.
const ednsSize = 1232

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
	server := dns.Server{PacketConn: s.lookupsUDP, UDPSize: ednsSize, Handler: dns.HandlerFunc(s.answer)}
	return server.ActivateAndServe()
}

func (s *Service) serveLookupsTCP() error {
	server := dns.Server{Listener: s.lookupsTCP, Handler: dns.HandlerFunc(s.answer)}
	return server.ActivateAndServe()
}

func (s *Service) answer(w dns.ResponseWriter, query *dns.Msg) {
	reply := new(dns.Msg).SetReply(query)
	reply.RecursionAvailable, reply.Rcode = true, dns.RcodeRefused
	if box := s.sandboxAt(w.RemoteAddr()); box != nil && len(query.Question) == 1 && query.Opcode == dns.OpcodeQuery {
		reply.Answer, reply.Rcode = s.lookUp(box, query.Question[0])
	}
	size := dns.MinMsgSize
	if edns := query.IsEdns0(); edns != nil {
		reply.SetEdns0(ednsSize, false)
		size = min(int(edns.UDPSize()), ednsSize)
	}
	if _, stream := w.RemoteAddr().(*net.TCPAddr); stream {
		size = dns.MaxMsgSize
	}
	reply.Truncate(size)
	_ = w.WriteMsg(reply) // the sandbox may have gone
}

// lookUp refuses with "no such name", the one answer that every client takes
// as final at once: musl waits out its timeout on REFUSED.
func (s *Service) lookUp(box *sandbox, q dns.Question) (records []dns.RR, rcode int) {
	name, valid := policy.CleanName(q.Name)
	event := eventlog.Event{Kind: eventlog.Lookup, Name: name, Protocol: dns.Type(q.Qtype).String()}
	if !valid {
		// The library has escaped whatever is not printable.
		event.Name = strings.TrimSuffix(q.Name[:min(len(q.Name), 255)], ".")
		s.record(box, event, policy.Verdict{Rule: "default", Reason: "it is not a host name"})
		return nil, dns.RcodeNameError
	}
	verdict := s.policyOf(box).Lookup(name)
	switch {
	case !verdict.Allowed:
		s.record(box, event, verdict)
		return nil, dns.RcodeNameError
	case q.Qclass != dns.ClassINET || q.Qtype != dns.TypeA && q.Qtype != dns.TypeAAAA:
		s.record(box, event, policy.Verdict{Rule: "default", Reason: "only A and AAAA questions are answered"})
		return nil, dns.RcodeSuccess
	}
	found := s.resolve(box, event, verdict, q.Qtype)
	header := dns.RR_Header{Name: q.Name, Rrtype: q.Qtype, Class: dns.ClassINET, Ttl: found.ttl}
	for _, addr := range found.addrs {
		if q.Qtype == dns.TypeA {
			records = append(records, &dns.A{Hdr: header, A: addr.AsSlice()})
		} else {
			records = append(records, &dns.AAAA{Hdr: header, AAAA: addr.AsSlice()})
		}
	}
	return records, found.rcode
}

// resolve asks upstream about a name that the policy lets resolve, and returns
// the addresses that the sandbox may use, already granted.
func (s *Service) resolve(box *sandbox, event eventlog.Event, verdict policy.Verdict, qtype uint16) resolution {
	if !box.lookups.Allow() {
		s.record(box, event, policy.Verdict{Rule: "limit", Reason: "the sandbox is over its rate of lookups"})
		return resolution{rcode: dns.RcodeServerFailure}
	}
	p := s.policyOf(box)
	found, err := ask(context.Background(), p.servers, event.Name, qtype)
	var usable []netip.Addr
	for _, addr := range found.addrs {
		if v := p.Answer(event.Name, addr, *s.site.Load()); !v.Allowed {
			withheld := event
			withheld.Address = addr
			s.record(box, withheld, v)
		} else if !addr.Is4In6() && routable(addr) {
			usable = append(usable, addr)
		}
	}
	if err == nil {
		err = s.grant(box, event.Name, usable)
	}
	if err != nil {
		verdict.Reason += ", but the lookup failed: " + spec.Printable(err.Error())
		s.record(box, event, verdict)
		return resolution{rcode: dns.RcodeServerFailure}
	}
	if len(usable) > 0 {
		event.Address = usable[0]
	}
	if len(usable) > 0 || len(found.addrs) == 0 {
		s.record(box, event, verdict)
	}
	found.addrs = usable
	return found
}

// routable reports whether the host has a route to an IPv6 address. The proxy
// accepts before it connects, so a client given one without would not fall
// back to IPv4. Connecting a UDP socket sends nothing.
func routable(addr netip.Addr) bool {
	if addr.Is4() {
		return true
	}
	conn, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(netip.AddrPortFrom(addr, 9)))
	if err == nil {
		_ = conn.Close()
	}
	return err == nil
}
