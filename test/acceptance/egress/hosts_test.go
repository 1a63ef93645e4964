//go:build linux

package egress_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/sandfleet/terraform-provider-sandfleet/test/harness"
	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
)

const strictFirewall = `flush ruleset
table inet site {
	chain forward { type filter hook forward priority 0; policy accept; reject; }
	chain input { type filter hook input priority 0; policy drop; iif lo accept; ct state established accept; tcp dport 22 accept; meta l4proto ipv6-icmp accept; }
}
`

func TestHostsAsPeopleHaveThem(t *testing.T) {
	t.Parallel()
	firewalled := newHost(t, lab.Engines, lab.File("/etc/site.nft", strictFirewall, 0o644))
	resolved := newHost(t, lab.File("/etc/systemd/resolved.conf.d/lab.conf", "[Resolve]\nDNS="+lab.Resolver+"\n", 0o644))
	firewalled.Run(t, "nft -f /etc/site.nft && iptables-nft -P FORWARD DROP && iptables-legacy -P FORWARD DROP")
	resolved.Run(t, `systemctl start dbus systemd-resolved && echo nameserver 127.0.0.53 >/etc/resolv.conf && ip route add blackhole 198.19.72.0/24`)
	hosts := []*lab.Host{firewalled, resolved}
	for _, host := range hosts {
		host.Run(t, "ip netns add spare && mkdir /etc/netns")
		host.MarkFresh(t)
	}
	server := lab.NewServer(t, lab.UniqueName("server"))
	server.HTTPS(t, 443, nil)
	server.TCP(t, 7, nil)
	byName := fmt.Sprintf(`{ domains = [%q] }`, server.Name)
	policy := harness.Policy(fmt.Sprintf(`allow = [%s, { cidrs = [%q, %q], ports = [7] }]`, byName, server.Address, server.Address6))

	tf := harness.New(t, harness.Provider(t), harness.Pool(hosts), policy)
	tf.ApplyFails(t, "overlaps the host's route to 198.19.72.0/24", "network.subnet")
	pool := harness.Pool(hosts, `network = { subnet = "172.29.0.0/26" }`)
	tf.Write(t, harness.Provider(t), pool, policy)
	tf.Apply(t)

	boxes := []box{newNamespace(t, firewalled, "test"), newNamespace(t, resolved, "test")}
	works := func(b box) {
		t.Helper()
		b.soonReaches(t, "tcp", at(server.Address, 7))
		b.reaches(t, "tcp", at(server.Address6, 7))
		b.reaches(t, "get", "https://"+server.Name)
		b.isRefused(t, "tcp", at(server.Address, 9))
	}
	for _, b := range boxes {
		if works(b); !strings.HasPrefix(b.address, "172.29.0.") {
			t.Errorf("%s is outside the pool's subnet", b.address)
		}
	}
	assertContains(t, firewalled.Run(t, "iptables-nft -S FORWARD 2>&1"), "-A FORWARD -i sandfleet0")

	t.Log("The firewall is reloaded.")
	firewalled.Run(t, "nft -f /etc/site.nft && iptables-nft -P FORWARD DROP")
	works(boxes[0])

	t.Log("The same rules, as people write them, change nothing.")
	before := tf.Attributes(t, "sandfleet_egress_policy.test")["ref"]
	tf.Write(t, harness.Provider(t), pool, harness.Policy(`mode = "Enforce"`, fmt.Sprintf(
		`allow = [{ domains = [" %s.\r\n"] }, { cidrs = ["%s/128", " %s"], ports = ["7", 7] }]`,
		strings.ToUpper(server.Name), strings.ToUpper(server.Address6), server.Address)))
	tf.Apply(t)
	tf.AssertAttributes(t, "sandfleet_egress_policy.test", map[string]string{"ref": before})

	t.Log("An address passes to a later sandbox without its grants.")
	old := boxes[1]
	resolved.Run(t, "sandfleet egress detach --id "+old.id+`
		until sandfleet egress attach test --netns /run/netns/spare | grep -F '`+old.address+`/'; do sandfleet egress detach --id spare; done`)
	heir := box{host: resolved, prefix: []string{"ip", "netns", "exec", "spare"}}
	heir.reaches(t, "tcp", at(server.Address, 7))
	assertContains(t, heir.isRefused(t, "tls", at(server.Address, 443), server.Name), "connection refused")

	t.Log("The pool moves to another subnet.")
	tf.Write(t, harness.Provider(t), harness.Pool(hosts, `network = { subnet = "172.29.1.0/26" }`), policy)
	tf.Apply(t)
	tf.AssertEmptyPlan(t)
	heir.isRefused(t, "tcp", at(server.Address, 7))
	moved := newNamespace(t, firewalled, "test")
	if works(moved); !strings.HasPrefix(moved.address, "172.29.1.") {
		t.Errorf("%s is outside the pool's new subnet", moved.address)
	}
	if left := firewalled.Run(t, "ip route; ip rule; nft list ruleset"); strings.Contains(left, "172.29.0.") {
		t.Errorf("the old subnet is still there:\n%s", left)
	}
	firewalled.Run(t, "ip netns delete "+moved.id+" && rm -r /etc/netns/"+moved.id)

	tf.Destroy(t)
	for _, b := range boxes {
		b.host.Run(t, "ip netns delete "+b.id+" && rm -r /etc/netns/"+b.id)
		b.host.AssertClean(t)
	}
	if rules := firewalled.Run(t, "iptables-legacy -S"); strings.Contains(rules, "sandfleet") {
		t.Errorf("left in iptables-legacy:\n%s", rules)
	}
}

// A rollout would stop at its first host, which fails.
func TestTighteningGoesToEveryHostAtOnce(t *testing.T) {
	t.Parallel()
	hosts := lab.NewHosts(t, 2)
	fleet := harness.Provider(t) + harness.Pool(hosts, "rollout = { batch_percent = 1 }")
	tf := harness.New(t, fleet, harness.Policy(`allow = [{ domains = ["a.example.com", "b.example.com"] }]`))
	tf.Apply(t)
	// Host a answers, but can take no policy.
	hosts[0].Run(t, "mount --bind -o ro /var/lib/sandfleet/egress/policies /var/lib/sandfleet/egress/policies")
	tf.Write(t, fleet, harness.Policy(`allow = [{ domains = ["a.example.com"] }]`))
	tf.ApplyFails(t, "store the policy", "read-only file system")
	assertContains(t, hosts[1].Run(t, "sandfleet egress explain test b.example.com:443"), "refused")
	tf.AssertAttributes(t, "sandfleet_egress_policy.test", map[string]string{"status.a.state": "failed", "status.b.state": "ready"})
}
