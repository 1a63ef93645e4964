//go:build linux

package egress_test

import (
	"fmt"
	"testing"

	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
)

func (w awkwardWorld) ownRules(t *testing.T) {
	short, unlisted := "short."+w.zone, lab.NewServer(t, lab.UniqueName("unlisted"))
	unlisted.TCP(t, 7, nil)
	assertSilence(t, to(unlisted)...)
	byName, byAddress := []string{"tcp", at(w.web.Name, 7)}, []string{"tcp", at(w.direct.Address, 7)}
	neighbour := newNamespace(t, w.host, "test")

	t.Log("A warm sandbox gets its rules before its first command.")
	lab.Eventually(t, func() error {
		out := w.host.Run(t, "sandfleet create test --name offline --json --deny 0.0.0.0/0")
		defer w.host.Run(t, "sandfleet kill offline")
		offline := box{host: w.host, prefix: []string{"sandfleet", "exec", "offline", "--"}}
		offline.isRefused(t, byAddress...)
		offline.isRefused(t, byName...)
		return mentions(out, `"warm"`)
	})

	t.Log("So does a cold one, which smaller limits make it.")
	b := newSandbox(t, w.host, "--memory-mib", "256", "--allow", short, "--allow", unlisted.Name, "--allow", unlisted.Address, "--allow", w.direct.Address6)
	narrowed := func() {
		t.Helper()
		b.soonReaches(t, "get", "https://"+short)
		b.reaches(t, "udp", at(w.direct.Address6, 7))
		for _, args := range [][]string{
			byName, byAddress, {"udp", at(w.direct.Address, 7)}, {"tls", at(w.web.Address, 443), w.web.Name},
			{"tcp", at(unlisted.Address, 7)}, {"tcp", at(unlisted.Name, 7)}, // the rules cannot add to the policy
		} {
			b.isRefused(t, args...)
		}
	}
	narrowed()
	neighbour.reaches(t, byName...)
	neighbour.reaches(t, byAddress...)
	assertContains(t, w.host.Run(t, "sandfleet egress log --refused --sandbox "+b.id), "the sandbox's own network rules")

	t.Log("They outlast the service.")
	w.host.Run(t, "systemctl stop sandfleet-egress")
	b.isRefused(t, byAddress...)
	w.host.Run(t, "systemctl start sandfleet-egress")
	narrowed()

	t.Log("New rules reach open connections.")
	narrow := "sandfleet egress narrow " + b.id
	w.host.Run(t, "! "+narrow+" --clear=false")
	w.host.Run(t, narrow+" --clear")
	hold := func(address string) process {
		p := start(t, b.command(probe, "hold", "tcp", address))
		p.echoes(t, "before")
		return p
	}
	named, addressed, staying := hold(byName[1]), hold(byAddress[1]), hold(at(w.direct.Address6, 7))
	w.host.Run(t, fmt.Sprintf("%s --deny %s --deny %s/32", narrow, w.web.Name, w.direct.Address))
	named.await(t, "reset")
	addressed.await(t, "reset")
	staying.echoes(t, "after")
	b.reaches(t, "get", "https://"+short)

	t.Log("Bad rules are refused, and change nothing.")
	for _, command := range []string{narrow, "sandfleet create test"} {
		assertContains(t, w.host.Exec(t, command+" --allow https://a.example.com").Stderr, "it is a URL")
	}
	b.isRefused(t, byAddress...)
	w.host.Run(t, "sandfleet kill "+b.id)
	lab.Eventually(t, func() error {
		return mentions(w.host.Run(t, "echo left: $(ls /run/sandfleet/egress/narrowings) $("+inGateway+"nft list set inet sandfleet left_open4 | grep elements) ."), "left: .")
	})
}
