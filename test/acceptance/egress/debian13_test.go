//go:build linux

package egress_test

import (
	"fmt"
	"testing"

	"github.com/sandfleet/terraform-provider-sandfleet/test/harness"
	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
)

func TestDebian13Firewalls(t *testing.T) {
	t.Parallel()
	common := []lab.Option{lab.Debian13Firewalls, withProbe(t), lab.Networkd(), lab.Resolved()}
	firewalld, ufw := lab.NewHost(t, append(common, lab.Enable("firewalld.service"))...), lab.NewHost(t, common...)
	lab.Eventually(t, func() error {
		return mentions(firewalld.Exec(t, "firewall-cmd --state 2>&1 | sed 's/^/is /'").Stdout, "is running")
	})
	ufw.Run(t, "ufw logging off && ufw allow 22/tcp && ufw --force enable")
	hosts := []*lab.Host{firewalld, ufw}
	const forwarding = "ip rule; ip -6 rule; cat /proc/sys/net/ipv[46]/conf/all/forwarding /proc/sys/net/ipv[46]/conf/eth0/forwarding"
	before := ufw.Run(t, forwarding)
	server := lab.NewServer(t, lab.UniqueName("server"))
	server.HTTPS(t, 443, nil)
	server.TCP(t, 7, nil)
	fleet, byName := harness.Provider(t)+harness.Pool(hosts), fmt.Sprintf(`{ domains = [%q] }`, server.Name)

	t.Log("Names need nothing from a firewall, and CIDRs need firewalld to be told.")
	tf := harness.New(t, fleet, harness.Policy("allow = ["+byName+"]"))
	tf.Apply(t)
	tf.Write(t, fleet, harness.Policy(fmt.Sprintf(`allow = [%s, { cidrs = [%q, %q], ports = [7] }]`, byName, server.Address, server.Address6)))
	const remedy = "firewall-cmd --permanent --zone=trusted --add-interface=sandfleet0 && firewall-cmd --reload"
	tf.ApplyFails(t, "the nftables table firewalld is locked", remedy)
	firewalld.Run(t, remedy)
	tf.Apply(t)

	for host, reload := range map[*lab.Host]string{firewalld: "firewall-cmd --reload", ufw: "ufw reload"} {
		b := newNamespace(t, host, "test")
		// With the service stopped, nothing would put deleted routing rules back.
		host.Run(t, "systemctl stop sandfleet-egress && systemctl restart systemd-networkd && networkctl reconfigure eth0 && /usr/lib/systemd/systemd-networkd-wait-online -i eth0")
		assertContains(t, host.Run(t, "ip rule"), "iif eth0 blackhole")
		host.Run(t, "systemctl start sandfleet-egress && "+reload)
		b.soonReaches(t, "tcp", at(server.Address, 7))
		b.soonReaches(t, "tcp", at(server.Address6, 7))
		b.reaches(t, "get", "https://"+server.Name)
		b.isRefused(t, "tcp", at(server.Address, 9))
	}
	tf.AssertEmptyPlan(t)
	tf.Destroy(t)
	if after := ufw.Run(t, forwarding); after != before {
		t.Errorf("before:\n%s\nafter:\n%s", before, after)
	}
}
