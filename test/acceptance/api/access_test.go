//go:build linux

package api_test

import (
	"strings"
	"testing"

	"github.com/sandfleet/terraform-provider-sandfleet/test/apitest"
)

// testAccess tries every route against the real daemon, at the sandbox's own host
// and through a peer.
func (w *world) testAccess(t *testing.T) {
	owner := w.through(w.hosts[0])
	stranger := owner.WithKey(w.otherKey)
	box, sibling, foreign := owner.Create(t, `{"templateID": "small"}`), owner.Create(t, `{"templateID": "small"}`), stranger.Create(t, `{"templateID": "small"}`)
	for _, host := range w.hosts[:2] {
		apitest.CheckRoutes(t, w.through(host), w.otherKey, box, sibling, foreign)
	}
	if out := box.Run(t, "echo untouched"); out != "untouched\n" {
		t.Errorf("after the refused calls, a command printed %q", out)
	}
	for _, sandbox := range []apitest.Sandbox{box, sibling, foreign} {
		sandbox.Kill(t)
	}

	for _, host := range w.hosts {
		status := host.Run(t, "cat /proc/$(systemctl show -P MainPID sandfleet-api)/status")
		for _, line := range []string{"Uid:\t65530\t65530\t65530\t65530", "CapPrm:\t0000000000000000", "NoNewPrivs:\t1"} {
			if !strings.Contains(status, line) {
				t.Errorf("the API's process lacks %q:\n%s", line, status)
			}
		}
		logs := host.Run(t, "journalctl --no-pager -o cat; sandfleet events --json; sandfleet ps --json; cat /var/lib/sandfleet/records/*") + w.tf.State(t)
		if !strings.Contains(logs, "sandfleet network API") {
			t.Errorf("the journal was not read:\n%s", logs)
		}
		for _, secret := range []string{w.key, w.otherKey, box.AccessToken, box.TrafficToken, "PRIVATE KEY"} {
			if strings.Contains(logs, secret) {
				t.Errorf("a log, a record or the state holds the secret %.8s...", secret)
			}
		}
	}
}
