package transport

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
	"github.com/sandfleet/terraform-provider-sandfleet/test/sshserver"
)

// These tests cover what no real sshd does. The rest is tested against real
// ones, in test/acceptance/ssh.

func dialServer(t *testing.T, server *sshserver.Server, timeout time.Duration) (*Conn, error) {
	t.Helper()
	_, key := sshserver.NewKey(t)
	dialer, err := NewDialer(Config{
		Host:       Credentials{User: "ops", PrivateKey: key, AgentSocket: "none"},
		ConfigFile: "none", ConnectTimeout: timeout, SudoPassword: "hunter2",
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = dialer.Close() })
	return dialer.Dial(t.Context(), Target{Endpoint: Endpoint{Address: "127.0.0.1", Port: server.Port, HostKey: server.HostKey}})
}

func startAgent(ctx context.Context, t *testing.T, server *sshserver.Server, timeout time.Duration) (*Agent, error) {
	t.Helper()
	conn, err := dialServer(t, server, timeout)
	if err != nil {
		t.Fatal(err)
	}
	return conn.Start(ctx)
}

func get(ctx context.Context, agent *Agent) (string, error) {
	request, _ := http.NewRequestWithContext(ctx, http.MethodGet, "http://agent/", nil)
	response, err := agent.RoundTrip(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return string(body), err
}

func wantFailure(t *testing.T, err error, code spec.Code, text string) {
	t.Helper()
	if err == nil || spec.CodeOf(err) != code || !strings.Contains(err.Error(), text) {
		t.Fatalf("got %q: %v\nwant %q with %q", spec.CodeOf(err), err, code, text)
	}
	if len(err.Error()) > 3000 || strings.ContainsAny(err.Error(), "\x1b\r\n") {
		t.Errorf("the error is not one short printable line: %q", err)
	}
}

func hang(s sshserver.Session) { _, _ = io.Copy(io.Discard, s) }

func TestBrokenSessions(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		run  func(sshserver.Session)
		code spec.Code
		text string
	}{
		"endless chatter": {func(s sshserver.Session) {
			for err := error(nil); err == nil; {
				_, err = s.Write(make([]byte, 32<<10))
			}
		}, spec.Denied, "without end"},
		"escapes in a flood of errors": {func(s sshserver.Session) {
			fmt.Fprint(s.Stderr(), strings.Repeat("noise\n", 1<<19), "\x1b[2Jthe end\r\n")
		}, spec.Denied, "noise the end"},
		"a shell that waits":    {hang, spec.Unreachable, "did not answer"},
		"garbage for an agent":  {func(s sshserver.Session) { s.Say("ready"); fmt.Fprint(s, "<html>hello</html>"); hang(s) }, spec.NoAgent, "protocol"},
		"an agent that is mute": {func(s sshserver.Session) { s.Say("ready"); hang(s) }, spec.NoAgent, "did not answer"},
		"an agent that crashes": {func(s sshserver.Session) { s.Say("ready"); fmt.Fprint(s.Stderr(), "Exec format error") }, spec.NoAgent, "Exec format error"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			timeout := time.Minute
			if test.text == "did not answer" {
				timeout = 2 * time.Second
			}
			_, err := startAgent(t.Context(), t, sshserver.Start(t, test.run), timeout)
			wantFailure(t, err, test.code, test.text)
		})
	}
}

func TestSilenceEndsInATimeout(t *testing.T) {
	t.Parallel()
	silenced := make(chan *sshserver.Server, 1)
	server := sshserver.Start(t, func(s sshserver.Session) {
		s.Serve(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { (<-silenced).Silence() }))
	})
	silenced <- server
	agent, err := startAgent(t.Context(), t, server, 2*time.Second)
	if err != nil {
		t.Fatal(err)
	}
	_, err = get(t.Context(), agent)
	wantFailure(t, err, spec.Unreachable, "went silent for 2s")
	_, err = dialServer(t, server, time.Second)
	wantFailure(t, err, spec.Unreachable, "no answer from")
}

func TestSlowWorkIsNotSilence(t *testing.T) {
	t.Parallel()
	const timeout = 2 * time.Second
	server := sshserver.Start(t, func(s sshserver.Session) {
		s.Serve(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			time.Sleep(5 * timeout / 2)
			fmt.Fprint(w, "done")
		}))
	})
	agent, err := startAgent(t.Context(), t, server, timeout)
	if err != nil {
		t.Fatal(err)
	}
	if body, err := get(t.Context(), agent); body != "done" {
		t.Errorf("got %q, %v", body, err)
	}
	if logins, sessions := server.Logins.Load(), server.Sessions.Load(); logins != 1 || sessions != 1 {
		t.Errorf("took %d logins and %d sessions, want one of each", logins, sessions)
	}
}

// With a timeout of an hour, only the cancellation can end these.
func TestCancellationEndsEveryWait(t *testing.T) {
	t.Parallel()
	for name, run := range map[string]func(sshserver.Session, func()){
		"for the shell": func(s sshserver.Session, cancel func()) { cancel(); hang(s) },
		"for the agent": func(s sshserver.Session, cancel func()) {
			s.Say("ready")
			_, _ = s.Read(make([]byte, 1))
			cancel()
			hang(s)
		},
		"for an answer": func(s sshserver.Session, cancel func()) {
			s.Serve(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { cancel(); <-r.Context().Done() }))
		},
	} {
		t.Run(name, func(t *testing.T) {
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			agent, err := startAgent(ctx, t, sshserver.Start(t, func(s sshserver.Session) { run(s, cancel) }), time.Hour)
			if err == nil {
				_, err = get(ctx, agent)
			}
			if !errors.Is(err, context.Canceled) {
				t.Errorf("got %v", err)
			}
		})
	}
}

func TestEchoedCommandIsNoPasswordPrompt(t *testing.T) {
	t.Parallel()
	received := make(chan string, 1)
	server := sshserver.Start(t, func(s sshserver.Session) {
		fmt.Fprintln(s.Stderr(), "+", s.Command, "\n[sudo] password for ops: ")
		fmt.Fprintln(s, s.Command)
		s.Say("user")
		s.Say("absent")
		input, _ := io.ReadAll(s)
		received <- s.Command + string(input)
	})
	_, err := startAgent(t.Context(), t, server, time.Minute)
	wantFailure(t, err, spec.NoAgent, "not installed")
	if strings.Contains(<-received, "hunter2") {
		t.Error("the password was sent though sudo did not ask")
	}
}

func TestScriptsSurviveEveryLoginShell(t *testing.T) {
	for _, script := range []string{startScript, installScript, asUser, sudoQuietly, sudoAsking} {
		if strings.ContainsAny(script, "'\\!\n") {
			t.Errorf("csh or fish would change %s", script)
		}
	}
}
