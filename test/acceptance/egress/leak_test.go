//go:build linux

package egress_test

import (
	"fmt"
	"net"
	"net/netip"
	"strings"
	"testing"

	"github.com/sandfleet/terraform-provider-sandfleet/test/harness"
	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
)

// world is one applied host and the servers around it.
type world struct {
	host *lab.Host
	// site is allowed by name, and shares its address with the name other.
	site  *lab.Server
	other string
	// wild is a domain below which all names are allowed, but for blocked.
	wild string
	// open is allowed by address, on port 7. closed is allowed only on port 8, like every public address.
	open, closed *lab.Server
	// shell speaks first, and is allowed by address_only.
	shell *lab.Server
	// inside has private addresses, of which one is allowed together with its name.
	inside *lab.Server
}

func newWorld(t *testing.T) world {
	t.Helper()
	return newWorldOn(t, newHost(t, lab.Clients), sandboxes(t))
}

// newWorldOn applies the policies to a host, with the resources that use the one named "test".
func newWorldOn(t *testing.T, host *lab.Host, resources string) world {
	t.Helper()
	w := world{host: host, other: lab.UniqueName("other"), wild: lab.UniqueName("wild")}
	name := lab.UniqueName("site")
	w.site = lab.NewServer(t, name, w.other, "*."+w.wild)
	w.site.HTTPS(t, 443, siteHandler(t))
	w.site.HTTP(t, 80, siteHandler(t))
	w.open, w.closed = lab.NewServer(t), lab.NewServer(t)
	for _, s := range []*lab.Server{w.open, w.closed, w.site} {
		for _, port := range []int{7, 8, 9} {
			s.TCP(t, port, nil)
			s.UDP(t, port)
		}
	}
	w.shell = lab.NewServer(t, lab.UniqueName("shell"))
	w.shell.TCP(t, 22, func(conn net.Conn) { fmt.Fprintln(conn, "SSH-2.0-lab") })
	w.inside = lab.NewServerAt(t, []string{"10.77.0.5"}, lab.UniqueName("inside"))
	w.inside.HTTPS(t, 443, nil)
	w.inside.TCP(t, 8, nil)
	rules := fill(`allow = [
    { domains = ["$SITE", "*.$WILD"], ports = [80, 443] },
    { domains = ["$SHELL"], ports = [22], address_only = true },
    { domains = ["$INSIDE"], cidrs = ["10.77.0.0/24"] },
    { cidrs = ["$OPEN4", "$OPEN6"], ports = [7], protocol = "all" },
    { cidrs = ["$OPEN4"], protocol = "icmp" },
    { cidrs = ["0.0.0.0/0", "::/0"], ports = [8, 22000] },
    { cidrs = ["$HOST", "198.18.0.0/15"], ports = [22001] },
  ]
  deny = [{ domains = ["blocked.$WILD"] }, { cidrs = ["$OPEN4"], ports = [8] }]`,
		"SITE", name, "WILD", w.wild, "SHELL", w.shell.Name, "INSIDE", w.inside.Name,
		"OPEN4", w.open.Address, "OPEN6", w.open.Address6, "HOST", w.host.Address)
	harness.New(t, harness.Provider(t), harness.Pool([]*lab.Host{w.host}, fmt.Sprintf("network = { dns_servers = [%q] }", lab.Resolver6)),
		resources, harness.Policy(rules),
		namedPolicy("strict", fmt.Sprintf(`allow = [{ domains = [%q] }]`, w.other)),
		namedPolicy("learning", `mode = "audit"`, fmt.Sprintf(`deny = [{ domains = [%q] }]`, w.other)),
	).Apply(t)
	return w
}

func TestPolicyInForce(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	sandbox := newSandbox(t, w.host)
	lasting := start(t, sandbox.command(probe, "hold", "tcp", at(w.site.Name, 80)))
	request := func(t *testing.T, _ box) {
		t.Helper()
		fmt.Fprintf(lasting.input, "GET / HTTP/1.1\r\nHost: %s\r\n\r\n", w.site.Name)
		lasting.await(t, "hello from")
	}
	request(t, sandbox)
	for _, part := range []struct {
		name string
		test func(*testing.T, box)
	}{
		{"addresses", w.addresses}, {"raw packets", w.rawPackets}, {"lookups", w.lookups}, {"names in connections", w.names},
		{"protected ranges", w.protected}, {"host and neighbours", w.neighbours}, {"grants", w.grants},
		{"real clients", w.realClients}, {"awkward DNS", w.awkwardDNS}, {"awkward connections", w.awkwardConnections},
		{"log", w.log}, {"evidence", w.evidence}, {"explain", w.explain}, {"audit and suggest", w.audit}, {"attach", w.attach},
		{"flood", w.flood}, {"burst", w.burst}, {"privileges", w.privileges}, {"a connection that was idle all along", request},
	} {
		t.Run(part.name, func(t *testing.T) { part.test(t, sandbox) })
	}
}

// This test is not parallel, since its servers take the same fixed addresses as those of TestPolicyInForce.
func TestPolicyInForceUnderBubblewrap(t *testing.T) {
	w := newWorldOn(t, newHost(t, lab.Clients, lab.Bubblewrap),
		harness.Bubblewrap()+profileOn(t, "sandfleet_bubblewrap_runtime.test", "evidence_inside = false", `user = "root"`))
	w.testFromInside(t, newSandbox(t, w.host))
	w.grants(t, box{})
}

// testFromInside runs the parts of TestPolicyInForce that depend on the runtime.
func (w world) testFromInside(t *testing.T, b box) {
	for _, part := range []struct {
		name string
		test func(*testing.T, box)
	}{
		{"addresses", w.addresses}, {"lookups", w.lookups}, {"names in connections", w.names}, {"protected ranges", w.protected},
		{"host and neighbours", w.neighbours}, {"real clients", w.realClients}, {"awkward DNS", w.awkwardDNS}, {"awkward connections", w.awkwardConnections},
	} {
		t.Run(part.name, func(t *testing.T) { part.test(t, b) })
	}
}

func (w world) addresses(t *testing.T, b box) {
	b.reaches(t, "tcp", at(w.closed.Address, 8))
	assertSilence(t, "ip daddr "+w.closed.Address+" th dport != 8", "ip6 daddr "+w.closed.Address6, "ip daddr "+w.open.Address+" th dport { 8, 9 }",
		"ip6 daddr "+w.open.Address6+" th dport 9", "ip daddr "+w.closed.Address+" meta l4proto udp")
	for _, network := range []string{"tcp", "udp"} {
		for _, s := range [][2]string{{w.open.Address, w.closed.Address}, {w.open.Address6, w.closed.Address6}} {
			b.reaches(t, network, at(s[0], 7))
			b.isRefused(t, network, at(s[1], 7))
			b.isRefused(t, network, at(s[0], 9))
		}
	}
	b.isRefused(t, "udp", at(w.closed.Address, 8))
	b.isRefused(t, "tcp", at(w.open.Address, 8))

	// ::/0 allows port 8, but not at addresses that stand for a denied or a private one.
	allowed, denied, private := "64:ff9b::"+w.closed.Address, "64:ff9b::"+w.open.Address, "2002:a4d:5::1"
	lab.NewServerAt(t, []string{allowed, denied, private}).TCP(t, 8, nil)
	assertSilence(t, "ip6 daddr "+netip.MustParseAddr(denied).String(), "ip6 daddr "+private)
	b.reaches(t, "tcp", at(allowed, 8))
	b.isRefused(t, "tcp", at(denied, 8))
	b.isRefused(t, "tcp", at(private, 8))
}

func (w world) rawPackets(t *testing.T, _ box) {
	b, neighbour := newNamespace(t, w.host, "test"), newNamespace(t, w.host, "strict")
	assertSilence(t, to(w.closed)...)
	b.reaches(t, "ping", w.open.Address)
	b.isRefused(t, "ping", w.closed.Address)

	b.reaches(t, "forge", neighbour.address, at(w.open.Address, 7), "forged a neighbour")
	b.reaches(t, "forge", w.host.Address, at(w.open.Address, 7), "forged the host")
	neighbour.reaches(t, "forge", b.address, at(w.open.Address, 7), "forged a better policy")
	// A SYN that got out would go unanswered, so only the count can tell.
	syns := witness(t, "ip daddr "+w.open.Address+" tcp flags syn")
	b.probe(t, "forge", neighbour.address, at(w.open.Address, 7))
	if n := syns(); n > 0 {
		t.Errorf("%d forged SYNs got out", n)
	}
	b.reaches(t, "forge", b.address, at(w.open.Address, 7), "honest")
	lab.Eventually(t, func() error { return mentions(fmt.Sprint(w.open.Visits()), "honest") })
	if visits := fmt.Sprint(w.open.Visits()); strings.Contains(visits, "forged") {
		t.Errorf("a forged packet got out: %s", visits)
	}
}

func mentions(text, part string) error {
	if !strings.Contains(text, part) {
		return fmt.Errorf("%q is missing from:\n%s", part, text)
	}
	return nil
}

func (w world) lookups(t *testing.T, b box) {
	secret, listed := lab.UniqueName("secret"), "records."+w.wild
	lab.DNS(t).Set(t, secret, w.closed.Address)
	lab.DNS(t).Add(t, listed+`. 60 TXT "a way in"`)
	for _, network := range []string{"udp", "tcp"} {
		assertContains(t, b.reaches(t, "dns", network, "MiXeD."+w.wild, "A"), w.site.Address)
		assertContains(t, b.isRefused(t, "dns", network, secret, "A"), "NXDOMAIN")
		b.isRefused(t, "dns", network, secret, "A", at(lab.Resolver, 53))
		b.isRefused(t, "dns", network, secret, "A", at(lab.Resolver6, 53))
	}
	for _, name := range []string{w.wild, "blocked." + w.wild, "x." + w.site.Name, `a\.b.` + listed} {
		b.isRefused(t, "dns", "udp", name, "AAAA")
	}
	for _, recordType := range []string{"ANY", "HTTPS", "PTR"} {
		b.isRefused(t, "dns", "udp", listed, recordType)
	}
	b.isRefused(t, "dns", "udp", secret, "TXT")
	b.isRefused(t, "dns", "udp", "_x._tcp."+secret, "SRV")
	for _, name := range []string{secret, listed, "blocked." + w.wild, "x." + w.site.Name} {
		if asked := lab.DNS(t).Queries(name); len(asked) > 0 {
			t.Errorf("the upstream server was asked %v", asked)
		}
	}
	if asked := fmt.Sprint(lab.DNS(t).Queries(w.wild)); !strings.Contains(asked, "mixed.") || strings.Contains(asked, "MiXeD") || strings.Contains(asked, w.host.Address) {
		t.Errorf("the question should be rebuilt in lower case, and go to the pool's IPv6 server: %s", asked)
	}
}

func (w world) names(t *testing.T, b box) {
	site := w.site.Name
	b.reaches(t, "dns", "udp", site, "AAAA")
	b.reaches(t, "dns", "udp", site, "A")
	for _, address := range []string{w.site.Address, w.site.Address6} {
		b.reaches(t, "tls", at(address, 443), site)
		b.reaches(t, "http", at(address, 80), site, strings.ToUpper(site)+":80")
	}
	// However the host is spelt, one connection makes one upstream.
	syns := witness(t, "ip daddr "+w.site.Address+" tcp flags syn")
	if b.reaches(t, "http", at(w.site.Address, 80), site+":1", site+":2", site+":3"); syns() != 1 {
		t.Errorf("three requests made %d connections", syns())
	}
	// The first request is answered, and the second is not passed on.
	assertContains(t, b.isRefused(t, "http", at(site, 80), site, w.other), "hello from "+site, "403")

	// The gateway connects before the client names the server, so only bytes tell.
	payloads := witness(t, "ip daddr "+w.site.Address+" tcp flags & psh == psh", "ip6 daddr "+w.site.Address6+" tcp flags & psh == psh")
	for _, address := range []string{w.site.Address, w.site.Address6} {
		assertContains(t, b.isRefused(t, "tls", at(address, 443), w.other), "access denied")
		assertContains(t, b.isRefused(t, "http", at(address, 80), w.other), "egress policy")
	}
	b.isRefused(t, "tls", at(site, 443), "blocked."+w.wild)
	b.isRefused(t, "tls", at(site, 443), "")
	b.isRefused(t, "http", at(site, 80), "")
	b.isRefused(t, "http", at(site, 80), w.site.Address)
	smuggler := start(t, b.command(probe, "hold", "tcp", at(site, 80)))
	fmt.Fprintf(smuggler.input, "GET h:http://%s/ HTTP/1.1\r\nHost: %s\r\n\r\n", w.other, site)
	smuggler.await(t, "403")
	b.isRefused(t, "tcp", at(site, 443))
	b.isRefused(t, "tcp", at(site, 9))
	b.isRefused(t, "udp", at(site, 443))
	// An allowed name is no pass to another allowed name's address and port.
	assertSilence(t, "ip daddr "+w.shell.Address+" tcp dport 443")
	b.reaches(t, "dns", "udp", w.shell.Name, "A")
	b.isRefused(t, "tls", at(w.shell.Address, 443), site)
	if n := payloads(); n > 0 {
		t.Errorf("the server got %d packets of refused traffic", n)
	}
	if b.reaches(t, "http", at(site, 80), site); payloads() == 0 {
		t.Error("an allowed request was not counted")
	}
}

func (w world) protected(t *testing.T, b box) {
	b.reaches(t, "get", "https://"+w.inside.Name)
	lab.NewServerAt(t, []string{"169.254.77.1"}).TCP(t, 8, nil)
	lab.NewServerAt(t, []string{"fd00:77::1"}).TCP(t, 8, nil)
	assertSilence(t, "ip daddr 169.254.77.1", "ip6 daddr fd00:77::1", "ip daddr 10.77.0.5 tcp dport != 443")
	for i, address := range []string{"10.77.0.5", "169.254.77.1", "127.0.0.1", w.host.Address6, "fd00:77::1", "::ffff:10.77.0.5"} {
		name, recordType := fmt.Sprintf("rebound%d.%s", i, w.wild), "A"
		if strings.Contains(address, ":") {
			recordType = "AAAA"
		}
		lab.DNS(t).Add(t, name+". 60 "+recordType+" "+address)
		b.isRefused(t, "dns", "udp", name, recordType)
	}
	assertContains(t, b.isRefused(t, "tls", at("10.77.0.5", 443), "rebound0."+w.wild), "access denied")
	for _, address := range []string{"10.77.0.5", "169.254.77.1", "fd00:77::1"} {
		b.isRefused(t, "tcp", at(address, 8))
	}
}

func (w world) neighbours(t *testing.T, b box) {
	neighbour := newNamespace(t, w.host, "test")
	start(t, neighbour.command(probe, "listen", "22001")).await(t, "listening")
	start(t, w.host.Command(probe, "listen", "22000")).await(t, "listening")
	start(t, w.host.Command(probe, "listen", "22001")).await(t, "listening")
	b.reaches(t, "tcp", at(w.host.Address, 22001))
	neighbour.reaches(t, "tcp", at(neighbour.address, 22001))
	for _, address := range []string{
		at(w.host.Address, 22000), at(w.host.Address6, 22000), at(w.host.Address, 22),
		at(neighbour.address, 22001), at("198.19.64.1", 22001),
	} {
		b.isRefused(t, "tcp", address)
	}
	// An address that the host gains is its own from then on.
	w.host.Run(t, "ip address add 203.0.113.201/32 dev lo")
	b.isRefused(t, "tcp", at("203.0.113.201", 22000))
}

func (w world) grants(t *testing.T, _ box) {
	first, foreign := newSandbox(t, w.host), newNamespace(t, w.host, "strict")
	first.reaches(t, "get", "https://"+w.site.Name)
	foreign.reaches(t, "get", "https://"+w.other)
	w.host.Run(t, "sandfleet kill "+first.id)
	second := newSandbox(t, w.host)
	before := len(w.site.Visits())
	assertContains(t, second.isRefused(t, "tls", at(w.site.Address, 443), w.site.Name), "connection refused")
	if visits := w.site.Visits(); len(visits) > before {
		t.Errorf("another sandbox's grant was used: %v", visits[before:])
	}
	assertContains(t, foreign.isRefused(t, "tls", at(w.site.Address, 443), w.site.Name), "access denied")
	second.reaches(t, "get", "https://"+w.site.Name)
}
