//go:build linux

package api_test

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/api/e2b"
	"github.com/sandfleet/terraform-provider-sandfleet/test/apitest"
	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
)

const small = `{"templateID": "small", "timeout": 1800}`

// testPool goes through the load balancer with a new connection for each call, so
// calls arrive at every host in turn.
func (w *world) testPool(t *testing.T) {
	a, b, c := w.hosts[0], w.hosts[1], w.hosts[2]
	balanced := w.through(w.client)
	for _, left := range balanced.List(t) { // of a client that failed
		left.Kill(t)
	}
	runs := func(host *lab.Host, box apitest.Sandbox) bool {
		return strings.Contains(host.Run(t, "sandfleet ps --json"), box.ID)
	}

	t.Run("one is full and one drains", func(t *testing.T) {
		filler := w.through(a).Create(t, `{"templateID": "whole"}`)
		b.Run(t, "sandfleet drain")
		for range 3 {
			box := balanced.Create(t, small)
			if !runs(c, box) {
				t.Errorf("%s is not on the only host with room", box.ID)
			}
			box.Kill(t)
		}
		c.Run(t, "sandfleet drain")
		if err := balanced.Call(t, "POST /sandboxes", small).Want(503, "no host took the sandbox", "drain"); err != nil {
			t.Error(err)
		}
		filler.Kill(t)
		b.Run(t, "sandfleet undrain")
		c.Run(t, "sandfleet undrain")
	})

	t.Run("a repeated create", func(t *testing.T) {
		ids := make([]string, 6)
		var repeats sync.WaitGroup
		for i := range ids {
			repeats.Go(func() {
				ids[i] = balanced.Call(t, "POST /v2/sandboxes", small, "Idempotency-Key: once").Field("sandboxID")
			})
		}
		repeats.Wait()
		made := balanced.List(t)
		if len(made) != 1 || strings.Count(strings.Join(ids, " "), made[0].ID) != len(ids) {
			t.Errorf("the answers were %q, and there are %d sandboxes", ids, len(made))
		}
		for _, box := range made {
			box.Kill(t)
		}
	})

	var boxes []apitest.Sandbox
	for _, host := range w.hosts {
		box := w.through(host).Create(t, small).Through(balanced)
		box.Run(t, "echo "+box.ID+" >/tmp/name")
		boxes = append(boxes, box)
	}
	// eachIsItself reaches each sandbox through each host.
	eachIsItself := func(t *testing.T, boxes ...apitest.Sandbox) {
		for _, box := range boxes {
			for range w.hosts {
				lab.Eventually(t, func() error {
					answer := box.Call(t, "GET /files?path=/tmp/name", "")
					if answer.Status == 200 && answer.Body != box.ID+"\n" {
						t.Errorf("a request for %s reached %s", box.ID, answer.Body)
					}
					return answer.Want(200)
				})
			}
		}
	}
	eachIsItself(t, boxes...)

	t.Run("one restarts and one is upgraded", func(t *testing.T) {
		const waiter = "until [ -e /tmp/go ]; do sleep 0.2; done; exit 7"
		pids := []int{boxes[0].Start(t, waiter), boxes[1].Start(t, waiter)}
		a.Run(t, "systemctl kill -s KILL sandfleet-api")
		// An upgrade puts another file behind the link, and restarts the daemon.
		const mainPID = "systemctl show -P MainPID sandfleet-api"
		before := b.Run(t, mainPID)
		b.Run(t, `agent=$(readlink -f /opt/sandfleet/bin/sandfleet); cp -p $agent $agent.new; mv $agent.new $agent; systemctl restart sandfleet`)
		lab.Eventually(t, func() error {
			if now := b.Run(t, mainPID); now == before || now == "0" {
				return errors.New("the API still runs the old agent")
			}
			return nil
		})
		eachIsItself(t, boxes...)
		for i, pid := range pids {
			boxes[i].Run(t, "touch /tmp/go")
			if end := boxes[i].Wait(t, pid); end != 7 {
				t.Errorf("the command ended with %d", end)
			}
		}
	})

	t.Run("one dies", func(t *testing.T) {
		c.BlackHole(t)
		defer c.Reconnect(t)
		direct := w.through(a)
		lab.Eventually(t, func() error { return direct.Call(t, "GET /sandboxes/"+boxes[2].ID, "").Want(503, `host \"c\"`) })
		if err := boxes[2].Through(direct).Call(t, "GET /health", "").Want(503); err != nil {
			t.Error(err)
		}
		eachIsItself(t, boxes[:2]...)
		lab.Eventually(t, func() error {
			answer := balanced.Call(t, "GET /v2/sandboxes", "")
			if silent := answer.Header.Get(e2b.SilentHeader); silent != "c" {
				return fmt.Errorf("the list names %q as silent", silent)
			}
			return answer.Want(200, boxes[0].ID, boxes[1].ID)
		})
		a.Run(t, "sandfleet drain")
		defer a.Run(t, "sandfleet undrain")
		box := direct.Create(t, small)
		if !runs(b, box) {
			t.Errorf("%s is not on the only host that is left", box.ID)
		}
		box.Kill(t)
	})
	eachIsItself(t, boxes...)
	for _, box := range boxes {
		box.Kill(t)
	}
}
