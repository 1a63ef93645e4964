package fleet

import (
	"context"
	"encoding/json"
	"net/http"
	"sync/atomic"
	"testing"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/transport"
	"github.com/sandfleet/terraform-provider-sandfleet/test/sshserver"
)

func TestAnAgentThatHangsUpAtOnceIsStartedOnceMore(t *testing.T) {
	for hangUps, reachable := range map[int32]bool{1: true, 2: false} {
		var sessions atomic.Int32
		server := sshserver.Start(t, func(session sshserver.Session) {
			session.Serve(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				if sessions.Add(1) <= hangUps {
					_ = session.Close()
					return
				}
				report, _ := json.Marshal(spec.Report{Format: spec.Format, Facts: spec.Facts{Architecture: spec.AMD64}})
				_ = json.NewEncoder(w).Encode(spec.Event{Done: true, Result: report})
			}))
		})
		_, key := sshserver.NewKey(t)
		dialer, err := transport.NewDialer(transport.Config{Host: transport.Credentials{PrivateKey: key, AgentSocket: "none"}, ConfigFile: "none"})
		if err != nil {
			t.Fatal(err)
		}
		f := New(dialer, nil, func(context.Context, string, string) {})
		t.Cleanup(func() { _ = f.Close() })
		pool := Pool{Hosts: map[string]Member{"a": {Endpoint: transport.Endpoint{Address: "127.0.0.1", Port: server.Port, HostKey: server.HostKey}}}}
		if _, err := f.Host(pool, "a").Report(t.Context()); (err == nil) != reachable || server.Logins.Load() != 1 {
			t.Errorf("after %d hang-ups and %d logins: %v", hangUps, server.Logins.Load(), err)
		}
	}
}
