//go:build linux

package ingress

import (
	"fmt"
	"io"
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/netns"
	"github.com/sandfleet/terraform-provider-sandfleet/test/netnstest"
)

// A rig is a pod, its node, and a client beyond the node. The sandbox is a plain
// namespace, and so can send whatever a broken gVisor could.
type rig struct{ client, node, pod, sandbox netnstest.Namespace }

var clientRanges = []netip.Prefix{netip.MustParsePrefix("198.51.100.0/24"), netip.MustParsePrefix("2001:db8:2::/64")}

func newRig(t *testing.T) rig {
	t.Helper()
	r := rig{netnstest.New(t), netnstest.New(t), netnstest.New(t), netnstest.New(t)}
	for _, side := range []struct {
		namespace  netnstest.Namespace
		ipv4, ipv6 string
		name       string
	}{{r.pod, "192.0.2.", "2001:db8:1::", "pod"}, {r.client, "198.51.100.", "2001:db8:2::", "client"}} {
		addresses := func(link string, number int) string {
			return fmt.Sprintf("echo 0 >/proc/sys/net/ipv6/conf/%[1]s/accept_dad; ip address add %[2]s%[4]d/24 dev %[1]s; ip address add %[3]s%[4]d/64 dev %[1]s nodad; ip link set %[1]s up; ip link set lo up\n", link, side.ipv4, side.ipv6, number)
		}
		r.node.Run(t, fmt.Sprintf("ip link add %s type veth peer name eth0 netns %s\n", side.name, side.namespace)+addresses(side.name, 1))
		side.namespace.Run(t, addresses("eth0", 2)+fmt.Sprintf("ip route add default via %s1; ip route add default via %s1", side.ipv4, side.ipv6))
	}
	r.node.Run(t, "echo 1 | tee /proc/sys/net/ipv4/ip_forward /proc/sys/net/ipv6/conf/all/forwarding")
	r.node.Do(t, func() error { return Open(string(r.pod), string(r.sandbox), nil) })
	for _, namespace := range []netnstest.Namespace{r.client, r.node, r.sandbox} {
		serveEcho(t, namespace)
	}
	return r
}

func serveEcho(t *testing.T, namespace netnstest.Namespace) {
	t.Helper()
	var listener net.Listener
	namespace.Run(t, "ip link set lo up")
	namespace.Do(t, func() (err error) { listener, err = net.Listen("tcp", ":7"); return err })
	t.Cleanup(func() { listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() { _, _ = io.Copy(conn, conn); conn.Close() }()
		}
	}()
}

// patience is short only where no answer is expected, so that a busy machine cannot fail a test.
func patience(want bool) time.Duration {
	if want {
		return time.Minute
	}
	return 200 * time.Millisecond
}

func assertConnects(t *testing.T, from netnstest.Namespace, to string, want bool) (conn net.Conn) {
	t.Helper()
	err := netns.Enter(string(from), func() (err error) {
		conn, err = net.DialTimeout("tcp", net.JoinHostPort(to, "7"), patience(want))
		return err
	})
	if err == nil {
		t.Cleanup(func() { conn.Close() })
	}
	if (err == nil) != want {
		t.Fatalf("to %s: got %v, want a connection: %t", to, err, want)
	}
	return conn
}

func assertEchoes(t *testing.T, conn net.Conn, want bool) {
	t.Helper()
	_ = conn.SetDeadline(time.Now().Add(patience(want)))
	_, _ = conn.Write([]byte{0})
	if _, err := conn.Read([]byte{0}); (err == nil) != want {
		t.Errorf("from %s: got %v, want an echo: %t", conn.RemoteAddr(), err, want)
	}
}

func TestOnlyTheNodeAndListedSourcesGetIn(t *testing.T) {
	r := newRig(t)
	assertEchoes(t, assertConnects(t, r.pod, "127.0.0.1", true), true)
	for _, address := range []string{"192.0.2.2", "2001:db8:1::2"} {
		assertEchoes(t, assertConnects(t, r.node, address, true), true)
		assertConnects(t, r.client, address, false)
		r.node.Do(t, func() error { return Admit(string(r.pod), clientRanges) })
		open := assertConnects(t, r.client, address, true)
		assertEchoes(t, open, true)
		r.node.Do(t, func() error { return Admit(string(r.pod), nil) })
		assertEchoes(t, open, false)
	}
}

func TestTheLinkIsNoWayOut(t *testing.T) {
	r := newRig(t)
	r.node.Do(t, func() error { return Admit(string(r.pod), clientRanges) })
	serveEcho(t, r.pod)
	r.node.Run(t, `nft 'table inet witness { chain seen { type filter hook prerouting priority raw; meta l4proto tcp counter; }; }'`)
	for _, router := range []netip.Addr{routerEnd().ipv4.Addr(), routerEnd().ipv6.Addr()} {
		assertConnects(t, r.sandbox, router.String(), false)
	}
	r.sandbox.Run(t, fmt.Sprintf("ip route add default via %s src 192.0.2.2; ip route add default via %s", routerEnd().ipv4.Addr(), routerEnd().ipv6.Addr()))
	for _, address := range []string{"192.0.2.1", "2001:db8:1::1", "198.51.100.2", "2001:db8:2::2"} {
		assertConnects(t, r.sandbox, address, false)
	}
	const silent = "packets 0 "
	if seen := r.node.Run(t, "nft list table inet witness"); !strings.Contains(seen, silent) {
		t.Errorf("packets got out: %s", seen)
	}
	r.pod.Run(t, "nft delete table inet sandfleet")
	assertConnects(t, r.sandbox, "192.0.2.1", false) // the answer ends at the pod's own address
	if seen := r.node.Run(t, "nft list table inet witness"); strings.Contains(seen, silent) {
		t.Error("the witness misses packets that do get out")
	}
}

func TestAdmitLeavesAPodThatIsNotOpen(t *testing.T) {
	for _, path := range []string{string(netnstest.New(t)), "/nonexistent"} {
		if err := Admit(path, clientRanges); err != nil {
			t.Error(err)
		}
	}
}
