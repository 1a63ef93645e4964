//go:build linux

package filter

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/gateway"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/netns"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/policy"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
	"github.com/sandfleet/terraform-provider-sandfleet/test/netnstest"
	"github.com/sandfleet/terraform-provider-sandfleet/test/policytest"
	_ "github.com/sandfleet/terraform-provider-sandfleet/test/seeded"
)

var addresses = gateway.AddressPlan{Subnet: netip.MustParsePrefix(spec.FormerDefaultSubnet), IPv6: true}

// newGateway has a host that is a dead end, and answers whatever reaches it:
// TCP by accepting, and the rest with "prohibited", which the filter never says.
func newGateway(t *testing.T) (gateway.Gateway, *Filter) {
	t.Helper()
	host, g := netnstest.New(t), gateway.Gateway{Dir: t.TempDir()}
	t.Cleanup(func() { _ = g.Destroy() })
	var f *Filter
	host.Do(t, func() (err error) {
		if err = g.Create(); err == nil {
			f, err = Open(g)
		}
		if err != nil {
			return err
		}
		t.Cleanup(f.Close)
		return errors.Join(f.Reset(addresses, policytest.Host), f.Loaded(), g.Publish(addresses), g.Connect(addresses))
	})
	host.Run(t, `ip link set lo up; ip route add default dev lo; ip -6 route add default dev lo
		echo 0 >/proc/sys/net/ipv4/icmp_ratemask; echo >/proc/sys/net/ipv6/icmp/ratemask
		nft 'table inet end { chain end { type filter hook prerouting priority 0; icmpv6 type 130-143 accept; meta l4proto != tcp reject with icmpx type admin-prohibited; }; }'
		nft 'table inet end { chain tcp_end { type nat hook prerouting priority -100; meta l4proto tcp dnat ip6 to [`+addresses.Outer(0)[1].Addr().String()+`]:9; meta l4proto tcp redirect to :9; }; }'`)
	host.Do(t, func() error {
		listener, err := net.Listen("tcp", ":9")
		if err != nil {
			return err
		}
		t.Cleanup(func() { _ = listener.Close() })
		go func() {
			for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
				_ = conn.Close()
			}
		}()
		return nil
	})
	return g, f
}

// passes sends a flow's first packet from the current namespace.
func passes(flow policy.Flow) (bool, error) {
	network, address, payload := flow.Protocol.String(), netip.AddrPortFrom(flow.Addr, flow.Port).String(), []byte{8, 0, 0xf7, 0xff, 0, 0, 0, 0}
	if flow.Protocol == policy.ICMP {
		if network, address = "ip4:icmp", flow.Addr.String(); flow.Addr.Is6() {
			network, payload[0] = "ip6:ipv6-icmp", 128
		}
	}
	conn, err := net.DialTimeout(network, address, 20*time.Second)
	if err == nil {
		defer conn.Close()
		if flow.Protocol == policy.TCP {
			return true, nil
		}
		_ = conn.SetDeadline(time.Now().Add(20 * time.Second))
		for _, err = conn.Write(payload); err == nil; {
			_, err = conn.Read(make([]byte, 256))
		}
	}
	switch {
	case errors.Is(err, unix.ECONNREFUSED):
		return false, nil
	case errors.Is(err, unix.EHOSTUNREACH), errors.Is(err, unix.EACCES):
		return true, nil
	}
	return false, fmt.Errorf("%+v: %w", flow, err)
}

func TestKernelAgreesWithThePolicyFunction(t *testing.T) {
	g, f := newGateway(t)
	sandbox, flows := string(netnstest.New(t)), policytest.Flows()
	site := policy.Site{Host: policytest.Host, Sandboxes: addresses.Subnets()}
	sent, verdicts := ConnectionBurst, map[bool]int{}
	rapid.Check(t, func(t *rapid.T) {
		p := policytest.Compile(t, policytest.Spec(t))
		if err := f.Load("drawn", p); err != nil {
			t.Fatal(err)
		}
		const perPolicy = 80
		// A new link has a new allowance of connections.
		if sent += perPolicy; sent > MaxConnections {
			sent = perPolicy
			if err := g.Detach("box"); err != nil {
				t.Fatal(err)
			}
			if _, err := g.Attach(gateway.Attachment{ID: "box", Policy: "drawn", Netns: sandbox}); err != nil {
				t.Fatal(err)
			}
		}
		offset := rapid.IntRange(0, len(flows)).Draw(t, "offset")
		err := netns.Enter(sandbox, func() error {
			for i := range perPolicy {
				flow := flows[(offset+i*97)%len(flows)]
				passed, err := passes(flow)
				if verdict := p.Decide(flow, site); err != nil || passed != verdict.Allowed {
					return errors.Join(err, fmt.Errorf("%+v is %s, but the kernel says %t", flow, verdict, passed))
				}
				verdicts[passed]++
			}
			return nil
		})
		if err != nil {
			t.Fatal(err)
		}
	})
	if verdicts[true] == 0 || verdicts[false] == 0 {
		t.Errorf("the verdicts were one-sided: %v", verdicts)
	}
}

func TestFingerprintSeesEveryEditButGrants(t *testing.T) {
	g, f := newGateway(t)
	inGateway := netnstest.Namespace(g.Netns())
	fingerprint := func() string {
		t.Helper()
		sum, err := f.Fingerprint()
		if err != nil {
			t.Fatal(err)
		}
		return sum
	}
	empty := fingerprint()
	p := policytest.Compile(t, spec.EgressPolicy{Allow: []spec.EgressRule{{CIDRs: []string{"203.0.113.0/24"}, Ports: strings.Fields("1 3 5 7 9 11 13")}}})
	if err := errors.Join(f.Load("p", p), f.Load("p", p), f.Unload("p")); err != nil || fingerprint() != empty {
		t.Fatalf("unloading leaves something (%v):\n%s", err, inGateway.Run(t, "nft list ruleset"))
	}
	if err := f.Load("p", p); err != nil {
		t.Fatal(err)
	}
	last := fingerprint()
	if err := f.ChangeGrants([]Grant{{1000, netip.MustParseAddr("203.0.113.1")}}, nil); err != nil || fingerprint() != last {
		t.Errorf("a grant changes the fingerprint (%v)", err)
	}
	for _, edit := range []string{
		`nft add element inet sandfleet $(nft list sets | grep -o 'rules/.*/tcp') { 22 }`,
		"nft insert rule inet sandfleet forward accept",
		"nft 'chain inet sandfleet input { policy accept; }'",
		"nft flush map inet sandfleet diverts",
		"nft add table ip other",
	} {
		inGateway.Run(t, edit)
		if now := fingerprint(); now == last {
			t.Errorf("%s goes unnoticed", edit)
		} else {
			last = now
		}
	}
}

func FuzzDestination(f *testing.F) {
	f.Add([]byte("\x45\x00\x00\x1c\x00\x00\x00\x00\x40\x11\x00\x00\x0a\x00\x00\x01\xc0\x00\x02\x01\x30\x39\x00\x35\x00\x08\x00\x00"))
	f.Add(append([]byte{0x60, 0, 0, 0, 0, 0, unix.IPPROTO_HOPOPTS, 1}, make([]byte, 56)...))
	f.Fuzz(func(t *testing.T, packet []byte) {
		if _, flow, _ := readHeaders(packet); flow.Protocol != policy.Other && !flow.Addr.IsValid() {
			t.Errorf("%x gives %+v", packet, flow)
		}
	})
}
