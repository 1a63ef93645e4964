//go:build linux

// Package egress_test measures what the egress filter costs.
package egress_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/catalog"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/filter"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/layout"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/netns"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
	"github.com/sandfleet/terraform-provider-sandfleet/test/harness"
	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
)

func TestMain(m *testing.M) {
	if harness.Benchmarking() {
		harness.Main(m, lab.Tools, mitmproxy)
	}
}

const (
	rounds       = 13
	transferTime = 250 * time.Millisecond
	chunk        = 256 << 10
	// connections per round stays under a sandbox's caps, which are not being measured.
	connections = 50

	plainPort, securePort, quickPort, quickNamedPort = 5000, 5001, 5002, 5003
)

// unfiltered is our path without the filter: a namespace, a router's namespace,
// and the host with its NAT.
const unfiltered = `
ip netns add box; ip netns add router
ip link add up0 up type veth peer up0 netns router
ip -n router link add down0 up type veth peer eth0 netns box
ip address add 172.29.0.1/30 dev up0
ip -n router address add 172.29.0.2/30 dev up0; ip -n router link set up0 up
ip -n router address add 172.29.0.5/30 dev down0
ip -n box address add 172.29.0.6/30 dev eth0; ip -n box link set eth0 up
ip route add 172.29.0.4/30 via 172.29.0.2
ip -n router route add default via 172.29.0.1
ip -n box route add default via 172.29.0.5
echo 1 >/proc/sys/net/ipv4/ip_forward
nsenter --net=/run/netns/router sh -c 'echo 1 >/proc/sys/net/ipv4/ip_forward'
nft 'table ip nat { chain out { type nat hook postrouting priority srcnat; ip saddr 172.29.0.0/24 masquerade; }; }'`

// sized has so many rules, half for names and half for addresses, with ports
// that vary. The two that matter come last.
func sized(rules int, server *lab.Server) (s spec.EgressPolicy) {
	for i := range rules/2 - 1 {
		ports := []string{fmt.Sprint(1000 + i)}
		s.Allow = append(s.Allow,
			spec.EgressRule{Domains: []string{fmt.Sprintf("n%d.example.net", i)}, Ports: []string{fmt.Sprint(10_000 + 2*i)}},
			spec.EgressRule{CIDRs: []string{fmt.Sprintf("10.0.%d.%d", i/128, i%128*2)}, Ports: ports})
	}
	s.Allow = append(s.Allow,
		spec.EgressRule{Domains: []string{server.Name}, Ports: []string{fmt.Sprint(securePort), fmt.Sprint(quickNamedPort)}},
		spec.EgressRule{CIDRs: []string{server.Address}, Ports: []string{fmt.Sprint(plainPort), fmt.Sprint(quickPort)}})
	return s
}

func BenchmarkEgress(b *testing.B) {
	hosts, server := lab.NewHosts(b, 3, lab.Tools), lab.NewServer(b, "bench.example.com")
	secure := &tls.Config{Certificates: []tls.Certificate{server.CA.Issue(b, server.Name)}}
	server.TCP(b, plainPort, serve)
	server.TCP(b, securePort, func(conn net.Conn) { serve(tls.Server(conn, secure)) })
	server.HTTP(b, quickPort, nil)
	server.HTTP(b, quickNamedPort, nil)
	hosts[0].Run(b, "set -e"+unfiltered)
	for _, host := range hosts[1:] {
		harness.New(b, harness.Provider(b), harness.Pool([]*lab.Host{host}), harness.Policy()).Apply(b)
	}

	bare := client{netns: hosts[0].Path("/run/netns/box"), server: server}
	few, many := attach(b, hosts[1], sized(10, server), server), attach(b, hosts[2], sized(10_000, server), server)
	for _, direction := range []string{"download", "upload"} {
		for _, c := range []struct {
			name   string
			port   uint16
			target float64
		}{{"CIDR rule", plainPort, 0.9}, {"name-checked TLS", securePort, 0.7}} {
			ours, theirs, ratio := compare(
				func() float64 { return few.transfer(b, c.port, direction) },
				func() float64 { return bare.transfer(b, c.port, direction) })
			fmt.Printf("%s, %s: %.1f Gbit/s, against %.1f with no filter: %.2f (target: at least %.2f)\n", c.name, direction, ours, theirs, ratio, c.target)
			b.ReportMetric(ratio, strings.ReplaceAll(c.name, " ", "-")+"-"+direction+"-ratio")
		}
	}
	for _, kind := range []string{"address", "name"} {
		large, small, ratio := compare(func() float64 { return many.connect(b, kind) }, func() float64 { return few.connect(b, kind) })
		fmt.Printf("new connection by %s: %.0f µs with 10,000 rules, against %.0f µs with 10: %.2f (target: at most 1.20)\n", kind, large, small, ratio)
		b.ReportMetric(ratio, "connection-by-"+kind+"-ratio")
	}
}

// compare runs the two in pairs, in alternating order, and returns the median
// of each and of the pairs' ratios.
func compare(first, second func() float64) (a, b, ratio float64) {
	var as, bs, ratios []float64
	for round := range rounds {
		if round%2 == 0 {
			a, b = first(), second()
		} else {
			b, a = second(), first()
		}
		as, bs, ratios = append(as, a), append(bs, b), append(ratios, a/b)
	}
	return median(as), median(bs), median(ratios)
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

// serve sends without end, or receives, as the first byte says.
func serve(conn net.Conn) {
	buffer := make([]byte, chunk)
	_, err := conn.Read(buffer[:1])
	move := conn.Read
	if buffer[0] == 'd' {
		move = conn.Write
	}
	for err == nil {
		_, err = move(buffer)
	}
}

type client struct {
	netns    string
	resolver netip.Addr
	server   *lab.Server
}

// attach has the service load the policy as it does at boot, because Terraform
// itself would spend most of a minute on 10,000 nested objects.
func attach(b *testing.B, host *lab.Host, rules spec.EgressPolicy, server *lab.Server) client {
	b.Helper()
	const policy = "sized"
	must(b, catalog.Catalog{Dir: host.Path(layout.Data + "/egress/policies")}.Save(policy, rules))
	began := time.Now()
	host.Run(b, "systemctl restart "+egress.Unit)
	fmt.Printf("starting the service with %d new rules: %.2f s\n", len(rules.Allow), time.Since(began).Seconds())
	var link struct{ Resolver netip.Addr }
	out := host.Run(b, fmt.Sprintf("ip netns add %s && sandfleet egress attach %[1]s --netns /run/netns/%[1]s --json", policy))
	must(b, json.Unmarshal([]byte(out), &link))
	c := client{host.Path("/run/netns/" + policy), link.Resolver, server}
	must(b, netns.Enter(c.netns, c.lookUp))
	return c
}

func (c client) lookUp() error { return c.lookUpName(c.server.Name) }

func (c client) lookUpName(name string) error {
	reply, err := dns.Exchange(new(dns.Msg).SetQuestion(name+".", dns.TypeA), netip.AddrPortFrom(c.resolver, 53).String())
	if err == nil && len(reply.Answer) == 0 {
		return fmt.Errorf("no answer: %s", reply)
	}
	return err
}

func (c client) dial(port uint16) (*net.TCPConn, error) {
	return new(net.Dialer).DialTCP(context.Background(), "tcp", netip.AddrPort{}, netip.AddrPortFrom(netip.MustParseAddr(c.server.Address), port))
}

// transfer returns one stream's Gbit/s.
func (c client) transfer(b *testing.B, port uint16, direction string) float64 {
	b.Helper()
	var raw *net.TCPConn
	must(b, netns.Enter(c.netns, func() (err error) {
		raw, err = c.dial(port)
		return err
	}))
	defer raw.Close()
	must(b, raw.SetLinger(0)) // so that nothing is still draining in the next round
	conn := net.Conn(raw)
	if port == securePort {
		conn = tls.Client(raw, &tls.Config{ServerName: c.server.Name})
	}
	_, err := io.WriteString(conn, direction[:1])
	move, buffer := conn.Write, make([]byte, chunk)
	if direction == "download" {
		move = conn.Read
	}
	run := func(duration time.Duration) float64 {
		total, began := 0, time.Now()
		for err == nil && time.Since(began) < duration {
			var n int
			n, err = move(buffer)
			total += n
		}
		must(b, err)
		return float64(8*total) / float64(time.Since(began).Nanoseconds())
	}
	// Filling the buffers on the way would count as speed.
	run(transferTime / 5)
	return run(transferTime)
}

// connect returns the median microseconds from nothing to the server's first
// byte. By name that includes the lookup, and the check of an HTTP request.
func (c client) connect(b *testing.B, kind string) float64 {
	b.Helper()
	var times []float64
	must(b, netns.Enter(c.netns, func() error {
		for range connections {
			port, began := uint16(quickPort), time.Now()
			if kind == "name" {
				if port = quickNamedPort; c.lookUp() != nil {
					return fmt.Errorf("cannot look up %s", c.server.Name)
				}
			}
			conn, err := c.dial(port)
			if err != nil {
				return err
			}
			fmt.Fprintf(conn, "GET / HTTP/1.1\r\nHost: %s\r\n\r\n", c.server.Name)
			reply := make([]byte, 1024)
			_, err = conn.Read(reply)
			times = append(times, float64(time.Since(began).Nanoseconds())/1000)
			if _ = conn.Close(); !bytes.HasPrefix(reply, []byte("HTTP/1.1 200")) {
				return errors.Join(err, fmt.Errorf("the reply is %.100q", reply))
			}
		}
		return nil
	}))
	time.Sleep(connections * time.Second / filter.LookupRate / 2) // with the other side's turn, the caps refill
	return median(times)
}

func must(b *testing.B, err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}
