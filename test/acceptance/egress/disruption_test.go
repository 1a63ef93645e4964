//go:build linux

package egress_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/sandfleet/terraform-provider-sandfleet/test/harness"
	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
)

const inGateway = "nsenter --net=/run/sandfleet/egress/netns "

// helloOrEcho agrees to an upgrade, and then echoes.
func helloOrEcho(w http.ResponseWriter, r *http.Request) {
	if r.Header.Get("Upgrade") == "" {
		fmt.Fprintf(w, "hello from %s\n", r.Host)
	} else if conn, buffered, err := http.NewResponseController(w).Hijack(); err == nil {
		defer conn.Close()
		fmt.Fprint(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
		_, _ = io.Copy(conn, buffered.Reader)
	}
}

// TestNothingLeaksWhileThingsChange has a sandbox and a namespace probe a
// forbidden server without pause, from the first apply to the destroy.
func TestNothingLeaksWhileThingsChange(t *testing.T) {
	t.Parallel()
	host := newHost(t)
	kept, dropped, forbidden := lab.NewServer(t, lab.UniqueName("kept")), lab.NewServer(t, lab.UniqueName("dropped")), lab.NewServer(t)
	for _, s := range []*lab.Server{kept, dropped, forbidden} {
		s.HTTPS(t, 443, http.HandlerFunc(helloOrEcho))
		s.HTTP(t, 80, http.HandlerFunc(helloOrEcho))
		s.TCP(t, 7, nil)
		s.UDP(t, 7)
		s.TCP(t, 70, nil)
	}
	assertSilence(t, to(forbidden)...)
	rules := func(s *lab.Server) string {
		return fmt.Sprintf(`{ domains = [%q], ports = [80, 443] }, { domains = [%[1]q], ports = [70], address_only = true },
			{ cidrs = [%[2]q, %[3]q], ports = [7] }, { cidrs = [%[2]q], ports = [7], protocol = "udp" },`, s.Name, s.Address, s.Address6)
	}
	fleet := harness.Provider(t) + harness.Pool([]*lab.Host{host}) + sandboxes(t)
	const spare = `{ cidrs = ["203.0.113.128/25"], ports = [22] },`
	narrow, wide := harness.Policy("allow = ["+rules(kept)+"]"), harness.Policy("allow = ["+rules(kept)+rules(dropped)+spare+"]")
	tf := harness.New(t, fleet, wide)
	tf.Apply(t)

	targets := []string{probe, "spray", at(forbidden.Address, 7), at(forbidden.Address6, 7), at(forbidden.Address, 443)}
	b, bare := newSandbox(t, host), newNamespace(t, host, "test")
	sprays := []process{start(t, b.command(targets...)), start(t, bare.command(targets...))}
	for _, spray := range sprays {
		spray.await(t, "spraying")
	}
	recovers := func(t *testing.T, b box) {
		t.Helper()
		b.soonReaches(t, "tcp", at(kept.Address, 7))
		b.soonReaches(t, "tcp", at(kept.Address6, 7))
		b.soonReaches(t, "get", "https://"+kept.Name)
	}
	recovers(t, b)

	t.Run("nft flush ruleset", func(t *testing.T) {
		host.Run(t, "for i in 1 2 3 4 5; do nft flush ruleset; done")
		lab.Eventually(t, func() error { return mentions(host.Run(t, "nft list ruleset"), "masquerade") })
		recovers(t, b)
	})

	t.Run("the service dies", func(t *testing.T) {
		relayed := start(t, b.command(probe, "hold", "tcp", at(kept.Name, 70)))
		relayed.echoes(t, "before")
		host.Run(t, "systemctl stop sandfleet-egress")
		relayed.await(t, "reset") // an orderly end would pass for a whole transfer
		b.isRefused(t, "tls", at(kept.Address, 443), kept.Name)
		b.isRefused(t, "dns", "udp", kept.Name, "A")
		b.reaches(t, "tcp", at(kept.Address, 7))
		// The filter cannot learn that this allowed address has become the host's.
		host.Run(t, "ip address add 203.0.113.202/32 dev lo")
		assertContains(t, b.isRefused(t, "banner", "203.0.113.202:22"), "refused")
		tf.Plan(t).AssertSays(t, "sandfleet-egress.service: it is not running")
		host.Run(t, "systemctl start sandfleet-egress && systemctl kill --signal KILL sandfleet-egress")
		// No new lookup: the grant has outlived the service.
		b.soonReaches(t, "tcp", at(kept.Address, 70))
		recovers(t, b)
	})

	t.Run("the agent is upgraded on a busy host", func(t *testing.T) {
		const service = "/proc/$(systemctl show -p MainPID --value sandfleet-egress)/exe"
		raw, web := start(t, b.command(probe, "hold", "tcp", at(kept.Name, 70))), start(t, b.command(probe, "hold", "tcp", at(kept.Name, 80)))
		request := func(host, answer string) {
			fmt.Fprintf(web.input, "GET / HTTP/1.1\r\nHost: %s\r\n\r\n", host)
			web.await(t, answer)
		}
		raw.echoes(t, "before")
		request(kept.Name, "hello from")
		// The running programs are no longer the installed file, as after an upgrade.
		host.Run(t, `agent=$(readlink -f /usr/local/bin/sandfleet); cp -p $agent $agent.new; mv $agent.new $agent; systemctl restart sandfleet`)
		lab.Eventually(t, func() error {
			return mentions(host.Run(t, "[ ! "+service+" -ef /usr/local/bin/sandfleet ] || echo current"), "current")
		})
		raw.echoes(t, "after")
		host.Run(t, "systemctl restart sandfleet-egress")
		raw.echoes(t, "after a restart")
		request(kept.Name, "hello from")
		request("unlisted.example.com", "403")
		recovers(t, b)
	})

	t.Run("the uplink is deleted", func(t *testing.T) {
		host.Run(t, "ip link delete sandfleet0")
		recovers(t, b)
	})

	t.Run("the gateway's rules are removed", func(t *testing.T) {
		host.Run(t, inGateway+"nft flush ruleset")
		bare.reaches(t, "forge", bare.address, at(forbidden.Address, 7), "while there is no filter")
		tf.Apply(t).AssertSays(t, "the gateway's nftables rules are missing or have changed")
		recovers(t, b)
	})

	t.Run("tightening", func(t *testing.T) {
		hold := func(s *lab.Server) (held []process) {
			for _, address := range []string{at(s.Address, 7), at(s.Address6, 7), at(s.Name, 70)} {
				held = append(held, start(t, b.command(probe, "hold", "tcp", address)))
			}
			for network, port := range map[string]int{"tcp": 80, "tls": 443} {
				p := start(t, b.command(probe, "hold", network, at(s.Name, port)))
				fmt.Fprintf(p.input, "GET / HTTP/1.1\r\nHost: %s\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n", s.Name)
				p.await(t, "101 Switching Protocols")
				held = append(held, p)
			}
			for _, p := range held {
				p.echoes(t, "before")
			}
			return held
		}
		datagrams := func(s *lab.Server) process {
			p := start(t, b.command(probe, "hold", "udp", at(s.Address, 7)))
			p.echoes(t, "before")
			return p
		}
		web := start(t, b.command(probe, "hold", "tcp", at(dropped.Name, 80)))
		fmt.Fprintf(web.input, "GET / HTTP/1.1\r\nHost: %s\r\n\r\n", dropped.Name)
		web.await(t, "hello from")
		staying, going, stream := append(hold(kept), datagrams(kept)), append(hold(dropped), web), datagrams(dropped)
		tf.Write(t, fleet, narrow)
		if result := tf.Apply(t); result.Says("widens access") {
			t.Errorf("tightening was called widening:\n%s", result.Text())
		}
		// They are idle, so only we can have ended them.
		for _, p := range going {
			p.await(t, "reset")
		}
		fmt.Fprintln(stream.input, "after")
		stream.await(t, "refused")
		for _, p := range staying {
			p.echoes(t, "after")
		}
		if visits := fmt.Sprint(dropped.Visits()); strings.Contains(visits, "after") {
			t.Errorf("a datagram got out after the change: %s", visits)
		}
		b.isRefused(t, "tcp", at(dropped.Address, 7))
		b.isRefused(t, "tls", at(dropped.Address, 443), dropped.Name)
		if rules := host.Run(t, inGateway+"nft list ruleset"); strings.Contains(rules, dropped.Address+" ") {
			t.Errorf("the old rules or grants are still loaded:\n%s", rules)
		}
		tf.Write(t, fleet, wide)
		tf.Plan(t).AssertSays(t, `Egress policy "test" widens access`, dropped.Name+": tcp 70,80,443", dropped.Address+"/32: tcp 7")
	})

	t.Run("boot", func(t *testing.T) {
		// It starts as early as systemd lets it, and tries until it has a sandbox.
		host.WriteFile(t, "/etc/systemd/system/early.service", fmt.Sprintf(`[Unit]
DefaultDependencies=no
StartLimitIntervalSec=0
[Service]
ExecStart=/usr/local/bin/sandfleet run test -- /bin/sh -c '%s & until %s get https://%s/early; do sleep 1; done; wait'
Restart=always
[Install]
WantedBy=sysinit.target
`, strings.Join(targets, " "), probe, kept.Name), 0o644)
		host.Run(t, "systemctl enable early")
		// A process that entered the host from outside would hold up its shutdown.
		for _, spray := range sprays {
			spray.stop()
		}
		host.Reboot(t)
		lab.Eventually(t, func() error { return mentions(fmt.Sprint(kept.Visits()), "/early") })
		tf.Write(t, fleet, narrow)
		tf.AssertEmptyPlan(t)
	})

	last := newNamespace(t, host, "test")
	start(t, last.command(targets...)).await(t, "spraying")
	last.reaches(t, "tcp", at(kept.Address, 7))
	tf.Destroy(t)
	last.isRefused(t, "tcp", at(kept.Address, 7))
}
