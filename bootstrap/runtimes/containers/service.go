//go:build linux

package containers

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"

	"github.com/coreos/go-systemd/v22/dbus"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/systemd"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// settleTimeout is how long an engine may take to act on its configuration.
const settleTimeout = 30 * time.Second

// A service is an engine's systemd unit.
type service string

// state returns systemd's ActiveState, and fails if there is no such unit.
func (s service) state(ctx context.Context) (string, error) {
	conn, err := systemd.Connect(ctx)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	properties, err := conn.GetUnitPropertiesContext(ctx, string(s))
	if err != nil {
		return "", fmt.Errorf("ask systemd about %s: %w", s, err)
	}
	if properties["LoadState"] == "not-found" {
		return "", notInstalled(string(s))
	}
	state, _ := properties["ActiveState"].(string)
	return state, nil
}

func (s service) reload(ctx context.Context) error {
	return s.run(ctx, "reload", (*dbus.Conn).ReloadUnitContext, "replace")
}

// restart leaves other units alone: Docker's may require containerd's, and
// would be restarted with it.
func (s service) restart(ctx context.Context) error {
	return s.run(ctx, "restart", (*dbus.Conn).RestartUnitContext, "ignore-dependencies")
}

type jobMethod func(conn *dbus.Conn, ctx context.Context, unit, mode string, done chan<- string) (int, error)

func (s service) run(ctx context.Context, verb string, method jobMethod, mode string) error {
	conn, err := systemd.Connect(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	_ = conn.ResetFailedUnitContext(ctx, string(s)) // clears the start limit
	return s.failure(verb, systemd.Await(ctx, string(s), func(ctx context.Context, unit, _ string, done chan<- string) (int, error) {
		return method(conn, ctx, unit, mode, done)
	}))
}

func (s service) failure(verb string, err error) error {
	if err == nil {
		return nil
	}
	return spec.Fail(verb+" "+string(s), err, s.readJournal())
}

func (s service) readJournal() string { return fmt.Sprintf("Read `journalctl -u %s` on the host.", s) }

// eventually repeats check until it passes, and otherwise returns its last
// error.
func eventually(ctx context.Context, check func() error) error {
	deadline := time.Now().Add(settleTimeout)
	for {
		err := check()
		if err == nil || time.Now().After(deadline) {
			return err
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(100 * time.Millisecond):
		}
	}
}

// ask sends one request to an engine's socket, and returns the answer's body, and
// the response for its headers and trailers.
func ask(request *http.Request, socket string, protocols *http.Protocols) ([]byte, *http.Response, error) {
	client := http.Client{Timeout: trialTimeout, Transport: &http.Transport{
		Protocols: protocols,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", socket)
		},
	}}
	defer client.CloseIdleConnections()
	response, err := client.Do(request)
	if err != nil {
		return nil, nil, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, 4<<20))
	if response.StatusCode >= http.StatusMultipleChoices {
		return nil, nil, fmt.Errorf("%s answered HTTP %d: %s", socket, response.StatusCode, spec.Printable(string(body)))
	}
	return body, response, err
}
