//go:build linux

package api_test

import (
	"context"
	"io"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/api/cluster"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/api/guard"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/guest/wire"
	"github.com/sandfleet/terraform-provider-sandfleet/test/apitest"
)

func TestBadInputIsRefusedByName(t *testing.T) {
	t.Parallel()
	pool := apitest.NewPool(t, 1)
	client := pool.Client(0)
	for _, c := range []struct {
		line, body string
		status     int
		phrase     string
	}{
		{"POST /sandboxes", `{"timeout": "long"}`, 400, "timeout"},
		{"POST /sandboxes", `{"timeout": -1}`, 400, "negative"},
		{"POST /sandboxes", `{"memoryMB": 1e18}`, 400, "memoryMB"},
		{"POST /sandboxes", `{"envVars": {"A=B": "c"}}`, 400, "A=B"},
		{"POST /sandboxes", `{"metadata": {"a": "` + strings.Repeat("x", 1<<20) + `"}}`, 413, "1 MiB"},
		{"POST /sandboxes", `{"network": {"egressProxy": {"address": "proxy.example.com"}}}`, 501, "egressProxy"},
		{"POST /sandboxes", `{"network": {"exposeLocalhostPorts": false}}`, 501, "loopback"},
		{"POST /sandboxes", `{"network": {"maskRequestHost": "a\r\nb"}}`, 400, "maskRequestHost"},
		{"POST /sandboxes", `{"iam": {"tokens": {}}}`, 501, "iam"},
		{"GET /v2/sandboxes?limit=0", "", 400, "limit"},
		{"GET /v2/sandboxes?state=lost", "", 400, "state"},
		{"GET /v2/sandboxes?nextToken=x", "", 400, "nextToken"},
		{"POST /v3/templates", "", 501, "sandfleet_rootfs_image"},
		{"POST /volumes", "", 501, "mounts"},
	} {
		if err := client.Kept().Call(t, c.line, c.body).Want(c.status, c.phrase); err != nil {
			t.Errorf("%s %.80s: %v", c.line, c.body, err)
		}
	}
	if pool.Hosts[0].Count() != 0 {
		t.Error("a refused create made a sandbox")
	}
	box := client.Create(t, "")
	check(t, box.Call(t, "POST /process.Process/Start", "\x00\xff\xff\xff\xff", "Content-Type: application/connect+json").Want(200, "larger than 16 MiB"))
	check(t, box.Call(t, "POST /process.Process/List", "", "Content-Type: application/proto").Want(415))
	check(t, box.Call(t, "POST /filesystem.Filesystem/Remove", "{}", "Content-Type: application/json").Want(400, "path is empty"))
	check(t, client.Call(t, "GET /sandboxes", "", "X-Padding: "+strings.Repeat("x", 2*guard.MaxHeaderBytes)).Want(431))
	check(t, client.Send(t, "70000-"+box.ID, "GET /", "").Want(400, "65535"))
}

func TestWrongKeysAreCutOffAndAKnownKeyIsNot(t *testing.T) {
	t.Parallel()
	client := apitest.NewPool(t, 1).Client(0).Kept()
	client.List(t)
	for client.WithKey("e2b_wrong").Call(t, "GET /sandboxes", "").Want(429) != nil {
	}
	client.List(t)
}

func TestOneSandboxCannotTakeAllRequests(t *testing.T) {
	t.Parallel()
	pool := apitest.NewPool(t, 1)
	client := pool.Client(0).Kept()
	busy, quiet := client.Create(t, ""), client.Create(t, "")
	var waiting, done sync.WaitGroup
	release := make(chan struct{})
	pool.Hosts[0].Intercept(func(call cluster.Call) error {
		if call.Request.Target == busy.ID {
			waiting.Done()
			<-release
		}
		return nil
	})
	waiting.Add(guard.MaxRequestsPerSandbox)
	for range guard.MaxRequestsPerSandbox {
		done.Go(func() { check(t, busy.Call(t, "GET /health", "").Want(204)) })
	}
	waiting.Wait()
	check(t, busy.Call(t, "GET /health", "").Want(429))
	check(t, quiet.Call(t, "GET /health", "").Want(204))
	close(release)
	done.Wait()
}

// playing is a guest that accepts every call, and then does as it likes. ended gets
// a value when it is done.
func playing(ended chan<- struct{}, play func(*wire.Framer)) wire.Opener {
	return func(context.Context, wire.Request) (net.Conn, error) {
		ours, theirs := net.Pipe()
		go func() {
			defer theirs.Close()
			frames := wire.NewFramer(theirs, wire.MaxChunk)
			_ = frames.Write(wire.FrameReply, []byte("{}"))
			play(frames)
			ended <- struct{}{}
		}()
		return ours, nil
	}
}

// This test is not parallel, since its patience also bounds the calls that must succeed.
func TestStalledClientsAreDropped(t *testing.T) {
	pool := apitest.NewPool(t, 1)
	pool.Hosts[0].Server.Edge.Patience = time.Second
	ended := make(chan struct{}, 1)
	for _, client := range []apitest.Client{pool.Client(0), pool.Client(0).Kept()} {
		box := client.Create(t, "")
		pool.Hosts[0].SetGuest(playing(ended, func(frames *wire.Framer) {
			for frames.Write(wire.FrameStdout, make([]byte, wire.MaxChunk)) == nil {
			}
		}))
		unread, err := box.Open(t, "GET /files?path=endless", nil)
		if err != nil {
			t.Fatal(err)
		}
		<-ended
		if _, err := io.Copy(io.Discard, unread.Body); err == nil {
			t.Error("a download that was cut looks whole")
		}

		pool.Hosts[0].SetGuest(playing(ended, func(frames *wire.Framer) {
			if _, payload, err := frames.Read(); err == nil {
				t.Errorf("an upload that stalled sent %q", payload)
			}
		}))
		silent, writer := io.Pipe()
		go func() {
			if response, err := box.Open(t, "POST /files?path=never", silent); err == nil {
				response.Body.Close()
			}
		}()
		<-ended
		writer.Close()

		pool.Hosts[0].SetGuest(playing(ended, func(frames *wire.Framer) { _ = frames.ReadInto(io.Discard) }))
		silent, writer = io.Pipe()
		go func() {
			if response, err := client.Open(t, "8000-"+box.ID, "POST /", silent, "E2b-Traffic-Access-Token: "+box.TrafficToken); err == nil {
				response.Body.Close()
			}
		}()
		<-ended
		writer.Close()
	}
}

func TestAWorkloadsAnswerIsHostile(t *testing.T) {
	t.Parallel()
	pool := apitest.NewPool(t, 2)
	box := pool.Client(0).Create(t, "")
	get := func(answer string) apitest.Answer {
		pool.Hosts[0].SetGuest(playing(make(chan struct{}, 1), func(frames *wire.Framer) {
			_, _, _ = frames.Read()
			_ = frames.WriteFrom(wire.FrameStdout, strings.NewReader(answer))
			_ = frames.Write(wire.FrameStdout, nil)
		}))
		return pool.Client(1).Send(t, "8000-"+box.ID, "GET /", "", "E2b-Traffic-Access-Token: "+box.TrafficToken)
	}
	check(t, get("not HTTP\x1b[2J\r\n\r\n").Want(502, "no valid HTTP"))
	check(t, get("HTTP/1.1 200 OK\r\nLong: "+strings.Repeat("x", 1<<20)+"\r\n\r\n").Want(502))
	check(t, get("HTTP/1.1 101 Switching\r\nConnection: Upgrade\r\nUpgrade: h2c\r\n\r\n").Want(502))
	check(t, get("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n5\r\nshort\r\n").Want(0))
	answer := get("HTTP/1.1 200 OK\r\nSet-Cookie: a=1; dOmain=" + apitest.Domain + "; Secure\r\nSet-Cookie: __Host-sandfleet_token=x\r\nClear-Site-Data: \"*\"\r\n\r\nok")
	if cookies := answer.Header.Values("Set-Cookie"); answer.Body != "ok" || len(cookies) != 1 || cookies[0] != "a=1; Secure" || answer.Header.Get("Clear-Site-Data") != "" {
		t.Errorf("the answer reaches beyond its own name: %v", answer)
	}
}

func TestAWorkloadGetsNoCredential(t *testing.T) {
	t.Parallel()
	pool := apitest.NewPool(t, 2)
	box := pool.Client(0).Create(t, `{"network": {"maskRequestHost": "localhost:${PORT}"}}`)
	pool.Hosts[0].SetGuest(playing(make(chan struct{}, 1), func(frames *wire.Framer) {
		_, request, _ := frames.Read()
		_ = frames.Write(wire.FrameStdout, append([]byte("HTTP/1.1 200 OK\r\n\r\n"), request...))
		_ = frames.Write(wire.FrameStdout, nil)
	}))
	answer := pool.Client(1).Send(t, "8000-"+box.ID, "POST /a?sandfleet_token="+box.TrafficToken+"&b=1", "", "X-Access-Token: "+box.AccessToken,
		"E2b-Traffic-Access-Token: "+box.TrafficToken, "X-API-Key: "+apitest.Key, "Cookie: a=1; __Host-sandfleet_token="+box.TrafficToken)
	check(t, answer.Want(200, "POST /a?b=1 ", "Host: localhost:8000\r", "Cookie: a=1\r"))
	for _, secret := range []string{box.AccessToken, box.TrafficToken, apitest.Key} {
		if strings.Contains(answer.Body, secret) {
			t.Errorf("the workload got %s", answer.Body)
		}
	}
	own := "X-Access-Token: " + strings.Repeat("the.workloads.own.", 20)
	check(t, pool.Client(1).Send(t, "8000-"+box.ID, "GET /", "", own, "Cookie: __Host-sandfleet_token="+box.TrafficToken).Want(200, own))
}
