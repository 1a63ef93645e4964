//go:build linux

package inspect

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for end := time.Now().Add(time.Minute); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(end) {
			t.Fatal("never happened: " + what)
		}
	}
}

func TestNarrowingReachesOpenConnections(t *testing.T) {
	bothVersions(t, echoLines, func(t *testing.T, r *rig, client *http.Client) {
		_, kept, endKept := converse(client, "/team/kept")
		defer endKept.Close()
		lost, _, endLost := converse(client, "/team/lost")
		defer endLost.Close()
		r.take()
		r.passes(client, request("GET", "/team/lost", nil))
		r.allow(rule("GET POST", "/team/kept", "git"))
		if _, err := io.ReadAll(lost.Body); err == nil {
			t.Error("the stream that is no longer allowed ended in good order")
		}
		equal(t, "the other stream", kept("on"), "on")
		r.refuses(client, request("GET", "/team/lost", nil), "no rule of requests")
	})
}

func TestRotationInterruptsNothing(t *testing.T) {
	bothVersions(t, echoLines, func(t *testing.T, r *rig, client *http.Client) {
		_, say, end := converse(client, "/team")
		defer end.Close()
		r.take()
		r.config.Credentials = map[string]Secret{"git": {Value: "the-next-value"}}
		control := must(Connect(t.Context(), r.control))
		defer control.Close()
		equal(t, "status", must(control.Configure(t.Context(), &r.config)).Config, spec.Hash(r.config))
		equal(t, "the open stream", say("on"), "on")
		equal(t, "header", r.passes(client, request("GET", "/team", nil)).Header.Get("Authorization"), "Bearer the-next-value")
	})
}

func TestServiceCutsAConnection(t *testing.T) {
	r := newRig(t, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	ctx, cut := context.WithCancel(t.Context())
	conn := tls.Client(r.connect(ctx, "box", 443), &tls.Config{ServerName: name, RootCAs: r.roots})
	fmt.Fprint(conn, "GET /team HTTP/1.1\r\nHost: "+name+"\r\n\r\n")
	eventually(t, "the request arrives", func() bool { return len(r.take()) > 0 })
	cut()
	if got, err := io.ReadAll(conn); err == nil || len(got) > 0 {
		t.Errorf("got %q, %v", got, err)
	}
	eventually(t, "the proxy lets go of it", func() bool { return r.Idle() && r.held() == 0 })
}

func (r *rig) held() int {
	r.budget.mu.Lock()
	defer r.budget.mu.Unlock()
	return r.budget.total
}

func TestOwnCredentials(t *testing.T) {
	r := newRig(t, func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, r.Header.Get("Authorization"), r.Header.Get("X-Job"))
	})
	box, neighbour := r.client("box", false), r.client("neighbour", false)
	sent := func(client *http.Client) string {
		header := r.passes(client, request("GET", "/team", nil)).Header
		return header.Get("Authorization") + " " + header.Get("X-Job")
	}
	control := must(Connect(t.Context(), r.control))
	for _, value := range []string{"first-value", "second-value"} {
		own := spec.OwnCredentials{Values: map[string]string{"git": value}, Headers: map[string]map[string]string{name: {"X-Job": "job-secret"}}}
		if err := control.Lease(t.Context(), "box", own); err != nil {
			t.Fatal(err)
		}
		equal(t, "its own", sent(box), "Bearer "+value+" job-secret")
		equal(t, "the neighbour's", sent(neighbour), "Bearer "+token+" ")
	}
	equal(t, "echo", strings.Trim(send(box, request("GET", "/team", nil)), "*"), "200 Bearer ")

	r.mu.Lock()
	r.brought = spec.OwnCredentials{Values: map[string]string{"git": ""}}
	r.mu.Unlock()
	control.Close()
	eventually(t, "the lease ends", func() bool { return strings.HasPrefix(send(box, request("GET", "/team", nil)), "403") })
	r.take()
	r.refuses(box, request("GET", "/team", nil), "has been lost")
}

func TestCredentialWithoutAValueRefuses(t *testing.T) {
	r := newRig(t, nil)
	for why, credentials := range map[string]map[string]Secret{"--credential git=FILE": {"git": {}}, "does not have the credential": nil} {
		r.config.Credentials = credentials
		r.allow(rule("GET", "/team", "git"), rule("GET", "/public", ""))
		r.refuses(r.client("box", false), request("GET", "/team", nil), why)
		r.passes(r.client("box", false), request("GET", "/public", nil))
	}
}

func TestGreedySandboxesLeaveRoom(t *testing.T) {
	r := newRig(t, nil)
	for i := range 20 {
		for r.budget.take(fmt.Sprint("greedy", i), connectionCost) {
		}
	}
	if held := r.held(); held > Budget*2/3 {
		t.Errorf("20 sandboxes hold %d MiB", held>>20)
	}
	r.passes(r.client("box", true), request("GET", "/team", nil))
	if got := send(r.client("greedy0", false), request("GET", "/team", nil)); strings.HasPrefix(got, "200") {
		t.Error("a sandbox got past its share")
	}
	for i := range 1000 {
		for r.budget.take(fmt.Sprint("more", i), connectionCost) {
		}
	}
	equal(t, "within the budget", r.held() <= Budget, true)
}
