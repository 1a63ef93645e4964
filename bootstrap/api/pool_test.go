//go:build linux

package api_test

import (
	"crypto/tls"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/api/cluster"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/api/e2b"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/apicert"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/control"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
	"github.com/sandfleet/terraform-provider-sandfleet/test/apitest"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Error(err)
	}
}

func onStart(answer func() error) func(cluster.Call) error {
	return func(call cluster.Call) error {
		if call.Request.Op == control.OpStart {
			return answer()
		}
		return nil
	}
}

func refusing(outcome control.Outcome, reason control.Reason) func(cluster.Call) error {
	return onStart(func() error { return control.Endf(outcome, "because %s", reason).Because(reason) })
}

func counts(pool *apitest.Pool) (counts []int) {
	for _, host := range pool.Hosts {
		counts = append(counts, host.Count())
	}
	return counts
}

func TestEveryRouteNeedsItsCredential(t *testing.T) {
	t.Parallel()
	pool := apitest.NewPool(t, 2)
	client := pool.Client(0)
	box, sibling, foreign := client.Create(t, ""), client.Create(t, ""), client.WithKey(apitest.OtherKey).Create(t, "")
	for host := range pool.Hosts {
		apitest.CheckRoutes(t, pool.Client(host), apitest.OtherKey, box, sibling, foreign)
	}
	check(t, box.Through(pool.Client(1)).Call(t, "GET /health", "").Want(204))
}

func TestPlacement(t *testing.T) {
	t.Parallel()
	pool := apitest.NewPool(t, 20)
	client := pool.Client(0).Kept()
	client.Create(t, "").Kill(t)
	for _, host := range pool.Hosts {
		host.Intercept(refusing(control.Failed, control.ReasonNoProfile))
	}
	check(t, client.Call(t, "POST /sandboxes", `{"templateID": "go"}`).Want(404, `\"go\" not found`, apitest.Profile))

	// Hosts that lack the profile do not use up the tries.
	pool.Hosts[0].Intercept(refusing(control.Refused, control.ReasonFull))
	pool.Hosts[1].Intercept(refusing(control.Refused, control.ReasonDraining))
	pool.Hosts[2].Stop()
	client.List(t) // which finds the connection to it closed
	pool.Hosts[3].Intercept(nil)
	for range 10 {
		client.Create(t, "")
	}
	if got := counts(pool); got[3] != 10 {
		t.Errorf("the hosts have %v sandboxes", got)
	}
	pool.Hosts[3].Intercept(refusing(control.Refused, control.ReasonQuota))
	check(t, client.Call(t, "POST /sandboxes", "").Want(503, "because full", "because draining", "because quota"))
}

func TestACreateMovesOnOnlyAfterARefusal(t *testing.T) {
	t.Parallel()
	pool := apitest.NewPool(t, 3)
	var asked atomic.Int32
	pool.Hosts[0].Intercept(refusing(control.Refused, control.ReasonFull))
	for _, host := range pool.Hosts[1:] {
		host.Intercept(onStart(func() error {
			asked.Add(1)
			panic(http.ErrAbortHandler) // the answer is lost, and the sandbox may exist
		}))
	}
	check(t, pool.Client(0).Call(t, "POST /sandboxes", "").Want(503, "does not answer"))
	if asked.Load() != 1 {
		t.Errorf("%d hosts were asked", asked.Load())
	}
	for _, host := range pool.Hosts {
		host.Intercept(refusing(control.Refused, control.ReasonQuota))
	}
	check(t, pool.Client(1).Call(t, "POST /sandboxes", "").Want(429, "because quota"))
}

func TestARepeatedCreateMakesOneSandbox(t *testing.T) {
	t.Parallel()
	pool := apitest.NewPool(t, 4)
	// Each host refuses every other start, which sends the repeats to different hosts.
	for _, host := range pool.Hosts {
		var starts atomic.Int32
		host.Intercept(onStart(func() error {
			if starts.Add(1)%2 == 0 {
				return control.Endf(control.Refused, "full").Because(control.ReasonFull)
			}
			return nil
		}))
	}
	for round := range 10 {
		ids := make([]string, len(pool.Hosts))
		var repeats sync.WaitGroup
		for host := range ids {
			repeats.Go(func() {
				for answer := (apitest.Answer{Status: 503}); answer.Status == 503; ids[host] = answer.Field("sandboxID") {
					answer = pool.Client(host).Call(t, "POST /v2/sandboxes", "", fmt.Sprint("Idempotency-Key: key-", round))
				}
			})
		}
		repeats.Wait()
		if made := pool.Client(0).List(t); len(slices.Compact(ids)) != 1 || len(made) != round+1 {
			t.Fatalf("round %d: the answers were %q, and there are %d sandboxes", round, ids, len(made))
		}
	}
}

func TestListPages(t *testing.T) {
	t.Parallel()
	pool := apitest.NewPool(t, 4)
	var want []string
	for i := range 9 {
		want = append(want, pool.Client(i%3).Create(t, `{"metadata": {"a b": "c&d=%41"}}`).ID)
	}
	pool.Client(0).Create(t, `{"metadata": {"a b": "other"}}`)
	lost := pool.Client(3).Create(t, `{"metadata": {"a b": "c&d=%41"}}`)
	pool.Hosts[3].Stop()

	var got []string
	for next, pages := "", 0; pages == 0 || next != ""; pages++ {
		answer := pool.Client(pages%3).Call(t, "GET /v2/sandboxes?order=asc&limit=2&metadata=a%252520b%3Dc%252526d%25253D%25252541&nextToken="+next, "")
		var page []apitest.Sandbox
		check(t, json.Unmarshal([]byte(answer.Body), &page))
		for _, box := range page {
			if got = append(got, box.ID); box.AccessToken != "" {
				t.Error("a list shows a token")
			}
		}
		if next = answer.Header.Get("X-Next-Token"); answer.Header.Get(e2b.SilentHeader) != "h3" {
			t.Errorf("the silent hosts are %q", answer.Header.Get(e2b.SilentHeader))
		}
	}
	if slices.Sort(want); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	check(t, pool.Client(0).Call(t, "GET /sandboxes/"+lost.ID, "").Want(503, "h3"))
	check(t, lost.Through(pool.Client(0)).Call(t, "GET /health", "").Want(503))
	check(t, pool.Client(0).Call(t, "GET /sandboxes/"+strings.Repeat("0", len(lost.ID)), "").Want(404))
}

func TestAHungHostHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	pool := apitest.NewPool(t, 3)
	client := pool.Client(0).Kept()
	stuck, fine := pool.Client(1).Create(t, "").Through(client), pool.Client(2).Create(t, "").Through(client)
	var waiting, done sync.WaitGroup
	release := make(chan struct{})
	pool.Hosts[1].Intercept(func(cluster.Call) error {
		waiting.Done()
		<-release
		return nil
	})
	for range 100 {
		waiting.Add(1)
		done.Go(func() { check(t, stuck.Call(t, "GET /health", "").Want(204)) })
	}
	waiting.Wait()
	check(t, fine.Call(t, "GET /health", "").Want(204))
	client.Create(t, "")
	close(release)
	done.Wait()
}

func TestOnlyPinnedKeysArePeers(t *testing.T) {
	t.Parallel()
	pool := apitest.NewPool(t, 2)
	post := func(config *tls.Config, body string) error {
		client := http.Client{Transport: &http.Transport{TLSClientConfig: config, DisableKeepAlives: true}}
		response, err := client.Post("https://"+pool.API.Endpoint(pool.API.Peers[0])+"/call", "", strings.NewReader(body))
		if err != nil {
			return err
		}
		defer response.Body.Close()
		var reply control.Reply
		check(t, json.NewDecoder(response.Body).Decode(&reply))
		return reply.Result.Err()
	}
	const call = `{"request": {"op": "list", "auth": {"kind": "key", "secret": "e2b_team"}%s}}`
	valid, pins := fmt.Sprintf(call, ""), pool.API.Peers
	member, _ := apicert.Load(pool.Hosts[1].Key)
	key, _ := apicert.NewKey()
	stranger, _ := apicert.Load(key)
	check(t, post(member.PeerClient(pins[0].Pin), valid))
	for name, err := range map[string]error{
		"a stranger":               post(stranger.PeerClient(pins[0].Pin), valid),
		"another server":           post(member.PeerClient(pins[1].Pin), valid),
		"a peer with no key":       post(member.PeerClient(pins[0].Pin), `{"request": {"op": "list"}}`),
		"a newer peer's narrowing": post(member.PeerClient(pins[0].Pin), fmt.Sprintf(call, `, "narrower": true`)),
	} {
		if err == nil {
			t.Errorf("%s was accepted", name)
		}
	}

	// A host that leaves the pool loses the connections that it has.
	box := pool.Client(0).Create(t, "").Through(pool.Client(1))
	check(t, box.Call(t, "GET /health", "").Want(204))
	alone := pool.API
	alone.Peers = pins[:1]
	check(t, pool.Hosts[0].Server.Configure(spec.APIConfig{API: alone, HostKey: pool.Hosts[0].Key}))
	check(t, box.Call(t, "GET /health", "").Want(503))
}

func TestASnapshotsNameIsNotGuessedWhileAHostIsDown(t *testing.T) {
	t.Parallel()
	pool := apitest.NewPool(t, 2)
	client := pool.Client(0)
	pool.Hosts[0].AddSnapshot(control.Snapshot{ID: "0123456789ab", Name: "ready", PublicID: client.Create(t, "").ID})
	check(t, client.Call(t, "DELETE /templates/missing", "").Want(404, "not found"))
	pool.Hosts[1].Stop()
	check(t, client.Call(t, "DELETE /templates/missing", "").Want(503, "h1"))
	check(t, client.Call(t, "DELETE /templates/ready", "").Want(503, "h1", "may have a newer snapshot"))
}

func TestADrainingHostHidesNoSnapshot(t *testing.T) {
	t.Parallel()
	pool := apitest.NewPool(t, 2)
	client := pool.Client(0)
	pool.Hosts[0].AddSnapshot(control.Snapshot{ID: "0123456789ab", Name: "ready", PublicID: client.Create(t, "").ID})
	pool.Hosts[0].Intercept(func(call cluster.Call) error {
		if call.Request.From != "" {
			return nil
		}
		return refusing(control.Failed, control.ReasonNoProfile)(call)
	})
	pool.Hosts[1].Intercept(refusing(control.Refused, control.ReasonDraining))
	client.Create(t, `{"templateID": "ready"}`)
	check(t, client.Call(t, "POST /sandboxes", `{"templateID": "other"}`).Want(503, "because draining"))
}

func TestARefusedNetworkUpdateChangesNothing(t *testing.T) {
	t.Parallel()
	pool := apitest.NewPool(t, 1)
	client := pool.Client(0)
	box := client.Create(t, "")
	for _, refused := range []string{"rules", "headers"} {
		var changed sync.Map
		pool.Hosts[0].Intercept(func(call cluster.Call) error {
			part, isOld := "rules", call.Request.Network.IsZero()
			if call.Task != nil && call.Task.Kind == control.TaskCredentials {
				part, isOld = "headers", false
			} else if call.Request.Op != control.OpNetwork {
				return nil
			}
			if part == refused {
				return control.Endf(control.Failed, "bad %s", part).Because(control.ReasonInvalid)
			}
			changed.Store(part, !isOld)
			return nil
		})
		check(t, client.Call(t, "PUT /sandboxes/"+box.ID+"/network", `{"denyOut": ["192.0.2.1"]}`).Want(400, "bad "+refused))
		for part, isChanged := range changed.Range {
			if isChanged == true {
				t.Errorf("the %s were refused, and the %s changed", refused, part)
			}
		}
	}
}
