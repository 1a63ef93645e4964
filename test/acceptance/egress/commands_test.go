//go:build linux

package egress_test

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/eventlog"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/filter"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/service"
	"github.com/sandfleet/terraform-provider-sandfleet/test/harness"
	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
)

func (b box) events(t *testing.T) (events []eventlog.Event) {
	t.Helper()
	for line := range strings.Lines(b.host.Run(t, "sandfleet egress log --json --sandbox "+b.id)) {
		var event eventlog.Event
		if err := json.Unmarshal([]byte(line), &event); err != nil || event.Format != 1 {
			t.Fatalf("%s: %v", line, err)
		}
		events = append(events, event)
	}
	return events
}

func (w world) log(t *testing.T, _ box) {
	b := newSandbox(t, w.host)
	follow := start(t, w.host.Command("sandfleet", "egress", "log", "--follow", "--sandbox", b.id))
	for _, c := range []struct{ probe, line string }{
		{"dns udp " + w.site.Name + " A", "allowed  lookup      " + w.site.Name + " A at " + w.site.Address + "  (test allow[0]"},
		{"dns udp blocked." + w.wild + " A", "refused  lookup      blocked." + w.wild + " A  (test deny[0]"},
		{"tls " + at(w.site.Address, 443) + " " + w.site.Name, "allowed  connection  " + w.site.Name + ":443/tcp at " + w.site.Address + "  (test allow[0]"},
		{"tls " + at(w.site.Address, 443) + " " + w.other, "refused  connection  " + w.other + ":443/tcp at " + w.site.Address + "  (test default"},
		{"udp " + at(w.open.Address6, 7), "allowed  connection  " + at(w.open.Address6, 7) + "/udp  (test allow[3]"},
		{"tcp " + at(w.open.Address, 8), "refused  connection  " + at(w.open.Address, 8) + "/tcp  (test deny[1]"},
		{"tcp " + at(w.host.Address, 22), "is the host itself"},
	} {
		b.probe(t, strings.Fields(c.probe)...)
		follow.await(t, c.line)
	}
	if events := b.events(t); len(events) != 7 || events[2].Name != w.site.Name || events[2].Rule != "allow[0]" {
		t.Errorf("--json gives %+v", events)
	}
	if proof := w.host.Run(t, "sandfleet egress log --sandbox "+service.ProofID); proof != "" {
		t.Errorf("the apply's proof is in the log:\n%s", proof)
	}
	if result := w.host.Exec(t, "sandfleet egress attach test --netns /run/netns/"+service.ProofID); result.Code != 64 {
		t.Errorf("a namespace took the ID that is not logged: %s", result)
	}
	if result := w.host.SSH(t, lab.Login, "sandfleet egress log"); result.Code != 77 {
		t.Errorf("only root may read the log: %s", result)
	}
}

func (w world) evidence(t *testing.T, _ box) {
	const attempts = 4 * filter.LogBurst
	w.host.Run(t, fmt.Sprintf("sandfleet create test --name hasty; sandfleet exec hasty -- %s tcp %s || true", probe, at(w.closed.Address, 7)))
	lab.Eventually(t, func() error { return mentions(w.host.Run(t, "sandfleet egress log --sandbox hasty"), w.closed.Address) })
	w.host.Run(t, fmt.Sprintf("sandfleet exec hasty -- %s flood burst.%s %d; sandfleet kill hasty", probe, w.wild, attempts))
	var report struct{ Dropped int }
	if err := json.Unmarshal([]byte(w.host.Run(t, "sandfleet evidence hasty --json")), &report); err != nil || report.Dropped == 0 {
		t.Errorf("a burst just before the end is not counted as dropped: %+v, %v", report, err)
	}
}

func (w world) explain(t *testing.T, _ box) {
	lab.DNS(t).Set(t, "private."+w.wild, "10.77.1.1")
	lab.DNS(t).Add(t, "gone."+w.wild+". 60 CNAME nowhere.example.net.")
	for destination, want := range map[string]string{
		"https://a.b." + w.wild + "/x":             "is allowed by allow[0]",
		"blocked." + w.wild + ":443":               "is refused by deny[0]",
		w.inside.Name + ":443":                     "is allowed by allow[2]",
		"private." + w.wild + ":443":               `add { domains = ["private.` + w.wild + `"], cidrs = ["10.77.1.1"], ports = [443] } to allow`,
		"gone." + w.wild + ":443":                  "does not resolve on this host",
		w.site.Name + ":443 --address 10.0.0.1":    "private range 10.0.0.0/8",
		w.site.Name + ":25":                        "allows only tcp 80,443",
		at(w.host.Address, 22000):                  "the host itself",
		at(w.open.Address, 7) + "/udp" + " --json": `"rule": "allow[3]"`,
	} {
		assertContains(t, w.host.SSH(t, lab.Login, "sandfleet egress explain test "+destination).Stdout, want)
	}
	assertContains(t, w.host.Exec(t, "sandfleet egress explain tset a.example.com:443").Stderr, `none named "tset"`)
}

func (w world) audit(t *testing.T, _ box) {
	b := newNamespace(t, w.host, "learning")
	b.reaches(t, "get", "https://"+w.site.Name)
	b.reaches(t, "get", "https://a."+w.wild)
	b.reaches(t, "banner", at(w.shell.Name, 22))
	b.reaches(t, "udp", at(w.closed.Address, 9))
	b.isRefused(t, "get", "https://"+w.other)
	b.isRefused(t, "get", "https://"+w.inside.Name)
	b.isRefused(t, "tcp", at(w.inside.Address, 8))
	b.isRefused(t, "dns", "udp", w.site.Name, "A", at(lab.Resolver, 53))

	want := fmt.Sprintf(`allow = [
  { domains = ["a.%s", %q], ports = [443] },
  { domains = [%q], ports = [22], address_only = true },
  { cidrs = [%q], protocol = "udp", ports = [9] },
]`, w.wild, w.site.Name, w.shell.Name, w.closed.Address)
	got := w.host.Run(t, "sandfleet egress suggest learning")
	if got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
	b.reaches(t, "udp", at("udp."+w.wild, 7))
	lab.Eventually(t, func() error {
		return mentions(w.host.Exec(t, "sandfleet egress suggest learning").Stderr, "udp."+w.wild+" was used only without TCP")
	})
	expect := fmt.Sprintf(`expect = { allowed = ["%s:443", "%s:9/udp"], denied = ["b.%s:443"] }`, w.site.Name, w.closed.Address, w.wild)
	if plan := planOnly(t, harness.Policy(got, expect)).Plan(t); plan.Code != 2 {
		t.Errorf("the suggestion does not plan: %s", plan.Text())
	}
}

func (w world) attach(t *testing.T, _ box) {
	b := newNamespace(t, w.host, "test")
	b.reaches(t, "tcp", at(w.open.Address, 7))
	w.host.Run(t, "ip netns add vpn && ip -n vpn tuntap add tun0 mode tun && ip -n vpn address add 10.9.0.2/24 dev tun0")
	for command, want := range map[string]string{
		"attach test --netns /run/netns/vpn":        "tun0, which would bypass",
		"attach test --netns /proc/1/ns/net":        "would bypass the policy",
		"attach test --netns /etc/passwd":           "is not a network namespace",
		"attach ../test --netns /run/netns/" + b.id: "none named",
		"suggest tset": `none named "tset"`,
		"detach strict --netns /run/netns/" + b.id: `is under the policy "test"`,
	} {
		assertContains(t, w.host.Exec(t, "sandfleet egress "+command).Stderr, want)
	}
	detach := "sandfleet egress detach test --netns /run/netns/" + b.id
	w.host.Run(t, strings.Replace(detach, "/run", "/var/run", 1))
	assertContains(t, w.host.Run(t, detach+" 2>&1"), "was not attached")
	assertContains(t, b.isRefused(t, "tcp", at(w.open.Address, 7)), "unreachable")
	w.host.Run(t, "sandfleet egress attach strict --netns /run/netns/"+b.id)
	assertContains(t, b.isRefused(t, "tcp", at(w.open.Address, 7)), "refused")
}

func (w world) flood(t *testing.T, neighbour box) {
	const attempts, questions = 3000, 20_000
	b, domain, began := newNamespace(t, w.host, "test"), "flood."+w.wild, time.Now()
	spray := start(t, b.command(probe, "spray", at(w.closed.Address, 7)))
	held, _ := strconv.Atoi(start(t, b.command(probe, "hoard", at(w.open.Address, 7), strconv.Itoa(attempts))).await(t, ""))
	if held < filter.MaxConnections*9/10 || held > filter.MaxConnections {
		t.Errorf("got %d of %d connections, with a cap of %d", held, attempts, filter.MaxConnections)
	}
	b.reaches(t, "flood", domain, strconv.Itoa(questions))

	neighbour.reaches(t, "get", "https://calm."+w.wild)
	neighbour.reaches(t, "tcp", at(w.open.Address, 7))
	if result := w.host.SSH(t, lab.Login, "true"); result.Code != 0 {
		t.Errorf("SSH: %s", result)
	}
	spray.stop()

	logged := b.awaitAccounts(t, attempts+questions)
	seconds := int(time.Since(began).Seconds()) + 1
	names := map[string]bool{} // a slow server is asked twice
	for _, query := range lab.DNS(t).Queries(domain) {
		names[query.Name] = true
	}
	if asked := len(names); asked == 0 || asked > filter.LookupBurst+seconds*filter.LookupRate {
		t.Errorf("%d questions went upstream in %d s", asked, seconds)
	}
	if logged > 2*(filter.LogBurst+seconds*(filter.LogRate+1)) {
		t.Errorf("%d events were logged in %d s", logged, seconds)
	}
}

// burst has the resolver's socket hold all that the filter lets in at once.
func (w world) burst(t *testing.T, _ box) {
	const questions = 2 * filter.LookupBurst
	b := newNamespace(t, w.host, "test")
	w.host.Run(t, "systemctl kill --signal STOP sandfleet-egress")
	b.probe(t, "flood", "burst.example.net", strconv.Itoa(questions))
	w.host.Run(t, "systemctl kill --signal CONT sandfleet-egress")
	b.awaitAccounts(t, questions)
}

// awaitAccounts waits until so many events are logged or counted as dropped.
func (b box) awaitAccounts(t *testing.T, total uint64) (logged int) {
	t.Helper()
	lab.Eventually(t, func() error {
		events, dropped := b.events(t), uint64(0)
		for _, event := range events {
			dropped += event.Count
		}
		if logged = len(events); uint64(logged)+dropped < total {
			return fmt.Errorf("%d events logged and %d counted as dropped", logged, dropped)
		}
		return nil
	})
	return logged
}

func (w world) privileges(t *testing.T, _ box) {
	got := w.host.Run(t, `cat /proc/$(systemctl show -P MainPID sandfleet-egress)/task/*/status | grep -E '^(Uid|CapPrm|NoNewPrivs)' | sort -u`)
	if want := "CapPrm: 0000000000001000 NoNewPrivs: 1 Uid: 65521 65521 65521 65521"; strings.Join(strings.Fields(got), " ") != want {
		t.Errorf("the service's threads have\n%s\nwant only CAP_NET_ADMIN", got)
	}
}
