//go:build linux

package providerapi

import (
	"context"
	"errors"
	"net"
	"net/http"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/agent/reconcile"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/access"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/layout"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

type callerKey struct{}

// ServeSocket serves the reading part of the API to those who may read, until
// the context ends.
func ServeSocket(ctx context.Context, listener net.Listener, reader Reader) error {
	allowed := reader.Handler()
	server := &http.Server{
		ReadTimeout:    10 * time.Second,
		MaxHeaderBytes: 4 << 10,
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			caller, _ := access.Identify(conn) // an unknown caller may do nothing
			return context.WithValue(ctx, callerKey{}, caller)
		},
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if caller, _ := r.Context().Value(callerKey{}).(access.Caller); caller.MayRead {
				allowed.ServeHTTP(w, r)
			} else {
				answer(func(*http.Request, reconcile.Progress) (any, error) { return nil, caller.Refusal() }).ServeHTTP(w, r)
			}
		}),
	}
	server.SetKeepAlivesEnabled(false)
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

// Daemon reads through the daemon's socket, which takes no sudo.
func Daemon() Reader {
	return Reader{
		Report: func(ctx context.Context) (spec.Report, error) { return ask[spec.Report](ctx, spec.PathReport) },
		Load:   func(ctx context.Context) (spec.Load, error) { return ask[spec.Load](ctx, spec.PathLoad) },
	}
}

func ask[Out any](ctx context.Context, path string) (Out, error) {
	var out Out
	transport := &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", layout.ReportSocket)
	}}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://agent"+path, nil)
	if err != nil {
		return out, err
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return out, spec.Fail("", errors.New(layout.Service+" is not running"),
			"Run `terraform apply`, or `systemctl start "+layout.Service+"` on the host.").With(spec.NoAgent)
	}
	defer response.Body.Close()
	err = spec.ReadEvents(response.Body, &out, func(string) {})
	return out, err
}
