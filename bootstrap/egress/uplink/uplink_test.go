//go:build linux

package uplink

import (
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"

	"golang.org/x/net/ipv6"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/gateway"
	"github.com/sandfleet/terraform-provider-sandfleet/test/netnstest"
)

var addresses = gateway.AddressPlan{Subnet: netip.MustParsePrefix("100.115.192.0/18"), IPv6: true}

const snapshot = `nft list ruleset; ip rule; ip -6 rule; cd /proc/sys/net; grep . ipv[46]/conf/*/forwarding ipv6/conf/*/accept_ra | grep -v sandfleet0`

// newHost has a router on the link "wan", and a second network on "lan".
func newHost(t *testing.T) (host, router netnstest.Namespace) {
	t.Helper()
	host, router = netnstest.New(t), netnstest.New(t)
	for _, ns := range []netnstest.Namespace{host, router} {
		ns.Run(t, "cd /proc/sys/net; echo 0 >ipv4/ip_forward; echo 0 >ipv6/conf/default/accept_dad; ip link set lo up")
	}
	host.Run(t, `for link in wan lan sandfleet0; do ip link add $link up type veth peer $link netns `+string(router)+`; done
		ip address add 192.0.2.2/24 dev wan; ip address add 2001:db8:1::2/64 dev wan
		ip address add 203.0.113.2/24 dev lan; ip address add 2001:db8:3::2/64 dev lan
		ip address add 100.115.192.1/18 dev sandfleet0; ip address add fd73:616e:6466::6473:c001/114 dev sandfleet0`)
	router.Run(t, "for link in wan lan sandfleet0; do ip link set $link up; done")
	return host, router
}

func on(host netnstest.Namespace) Uplink { return Uplink{Dir: string(host) + ".notes"} }

func ensure(t *testing.T, host netnstest.Namespace) {
	t.Helper()
	host.Do(t, func() error {
		err := on(host).Ensure(addresses, nil)
		if left := on(host).Differences(addresses, nil); len(left) > 0 {
			t.Errorf("after Ensure: %q", left)
		}
		return err
	})
}

// forwards asks the kernel what it would do with a packet from wan.
func forwards(t *testing.T, host netnstest.Namespace, to string) bool {
	t.Helper()
	from := "192.0.2.9"
	if strings.Contains(to, ":") {
		from = "2001:db8:1::9"
	}
	return strings.HasPrefix(host.Run(t, "ip route get "+to+" from "+from+" iif wan || true"), to)
}

func TestHostForwardsOnlyForSandboxes(t *testing.T) {
	host, _ := newHost(t)
	before := host.Run(t, snapshot)
	ensure(t, host)
	host.Run(t, "nft flush ruleset")
	for to, want := range map[string]bool{"100.115.192.6": true, "fd73:616e:6466::6473:c006": true, "203.0.113.9": false, "2001:db8:3::9": false} {
		if got := forwards(t, host, to); got != want {
			t.Errorf("forwarding to %s is %t", to, got)
		}
	}
	ensure(t, host)
	host.Do(t, on(host).Remove)
	if after := host.Run(t, snapshot); after != before {
		t.Errorf("before:\n%s\nafter:\n%s", before, after)
	}
}

func TestGuardsComeBackAndDestroyRestoresForwarding(t *testing.T) {
	const deleteOurs = "for f in -4 -6; do for p in 86 87; do while ip $f rule delete priority $p 2>/dev/null; do :; done; done; done"
	host, _ := newHost(t)
	before := host.Run(t, snapshot)
	// What the first release left.
	host.Run(t, `for link in wan lan; do ip rule add priority 87 iif $link blackhole protocol 115; echo 1 >/proc/sys/net/ipv4/conf/$link/forwarding; done
		ip rule add priority 86 to 100.115.192.0/18 protocol 115`)
	ensure(t, host)
	if foreign := host.Run(t, "(ip -d rule; ip -6 -d rule) | grep -v 'proto kernel' || true"); foreign != "" {
		t.Errorf("systemd-networkd would delete:\n%s", foreign)
	}
	host.Run(t, deleteOurs)
	if ensure(t, host); forwards(t, host, "203.0.113.9") || forwards(t, host, "2001:db8:3::9") {
		t.Error("the host has become a router")
	}
	host.Run(t, deleteOurs)
	host.Do(t, on(host).Remove)
	if after := host.Run(t, snapshot); after != before {
		t.Errorf("before:\n%s\nafter:\n%s", before, after)
	}
}

func TestForwardingIsLeftToWhoeverTurnsItOnLater(t *testing.T) {
	host, _ := newHost(t)
	ensure(t, host)
	host.Run(t, "cd /proc/sys/net; echo 1 >ipv4/ip_forward; echo 1 >ipv6/conf/all/forwarding")
	ensure(t, host)
	if !forwards(t, host, "203.0.113.9") || !forwards(t, host, "2001:db8:3::9") {
		t.Error("our guards get in the router's way")
	}
	host.Do(t, on(host).Remove)
	if got := host.Run(t, "cat /proc/sys/net/ipv[46]/conf/wan/forwarding"); got != "1\n1\n" {
		t.Errorf("Remove turned off someone else's forwarding: %q", got)
	}
}

func TestNoGuardComesBeforeLocalDelivery(t *testing.T) {
	host, _ := newHost(t)
	host.Run(t, "ip rule add priority 2000 lookup local; ip rule delete priority 0")
	host.Do(t, func() error {
		if err := on(host).Ensure(addresses, nil); err == nil || !strings.Contains(err.Error(), "ip_forward") {
			t.Errorf("got %v", err)
		}
		return nil
	})
	if rules := host.Run(t, "ip rule"); strings.Contains(rules, "blackhole") {
		t.Errorf("the host is locked out:\n%s", rules)
	}
}

func TestForwardingEndsWithItsGuards(t *testing.T) {
	host, _ := newHost(t)
	ensure(t, host)
	host.Run(t, "for f in -4 -6; do ip $f rule add priority 2000 lookup local; ip $f rule delete priority 0; done")
	host.Do(t, func() error {
		if on(host).Ensure(addresses, nil) == nil {
			t.Error("a host that cannot be guarded is reported as repaired")
		}
		return nil
	})
	if got := host.Run(t, "cat /proc/sys/net/ipv[46]/conf/wan/forwarding"); got != "0\n0\n" {
		t.Errorf("the host has become a router: %q", got)
	}
}

func TestARenamedInterfaceIsGuarded(t *testing.T) {
	host, _ := newHost(t)
	before := host.Run(t, snapshot)
	host.Run(t, "ip link set wan down name early")
	ensure(t, host)
	host.Run(t, "ip link set early name wan up")
	if ensure(t, host); forwards(t, host, "203.0.113.9") || !forwards(t, host, "100.115.192.6") {
		t.Error("the host should forward for sandboxes only")
	}
	host.Do(t, on(host).Remove)
	if after := host.Run(t, snapshot); after != before {
		t.Errorf("before:\n%s\nafter:\n%s", before, after)
	}
}

func TestRouterAdvertisementsKeepWorking(t *testing.T) {
	host, router := newHost(t)
	hasDefault := func() bool { return host.Run(t, "ip -6 route show default") != "" }
	advertise := func(lifetime byte) {
		t.Helper()
		for deadline := time.Now().Add(30 * time.Second); hasDefault() != (lifetime > 0); time.Sleep(20 * time.Millisecond) {
			if time.Now().After(deadline) {
				t.Fatal("the host ignores the advertisement")
			}
			router.Do(t, func() error {
				wan, err := net.InterfaceByName("wan")
				if err != nil {
					return err
				}
				conn, err := net.ListenPacket("ip6:ipv6-icmp", "::")
				if err != nil {
					return err
				}
				defer conn.Close()
				// It fails until the link has its address.
				_, _ = ipv6.NewPacketConn(conn).WriteTo([]byte{134, 0, 0, 0, 64, 0, lifetime, 0, 0, 0, 0, 0, 0, 0, 0, 0},
					&ipv6.ControlMessage{HopLimit: 255, IfIndex: wan.Index}, &net.IPAddr{IP: net.IPv6linklocalallnodes})
				return nil
			})
		}
	}
	advertise(1)
	if ensure(t, host); !hasDefault() {
		t.Fatal("the advertised default route is gone")
	}
	advertise(0)
	advertise(1)
}
