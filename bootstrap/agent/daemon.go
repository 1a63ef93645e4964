//go:build linux

package agent

import (
	"context"
	"log"
	"log/slog"
	"os/signal"
	"syscall"
	"time"

	sd "github.com/coreos/go-systemd/v22/daemon"
	"golang.org/x/sync/errgroup"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/agent/providerapi"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/access"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/layout"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

const (
	tidyInterval = time.Minute
	// maxReports bounds the connections that one user holds to the report socket.
	maxReports = 128
)

// Daemon is the resident agent. It admits sandboxes, and tells those who may
// read what is on the host. It listens on no network port.
func Daemon(ctx context.Context) error {
	log.SetFlags(0) // the journal adds the time
	ctx, stop := signal.NotifyContext(ctx, syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	sandboxes, err := sandbox.Listen(ctx)
	if err != nil {
		return err
	}
	reports, err := access.Listen(layout.ReportSocket, maxReports)
	if err != nil {
		return err
	}
	e := NewReconciler()
	reader := providerapi.Reader{Report: e.Report, Load: func(ctx context.Context) (spec.Load, error) {
		load, err := sandboxes.Load(ctx)
		load.Policies = policyLoads()
		return load, err
	}}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return sandboxes.Serve(ctx) })
	group.Go(func() error { return providerapi.ServeSocket(ctx, reports, reader) })
	if _, err := sd.SdNotify(true, sd.SdNotifyReady); err != nil {
		return err
	}
	for tick := time.Tick(tidyInterval); ; {
		select {
		case <-tick:
			if err := e.Tidy(ctx); err != nil {
				slog.Error("could not collect unused files", "error", err)
			}
		case <-ctx.Done():
			return group.Wait()
		}
	}
}

// policyLoads leaves out counters that cannot be read, so that they never keep
// capacity from being reported.
func policyLoads() map[string]spec.PolicyLoad {
	loads := map[string]spec.PolicyLoad{}
	counters, _ := egress.Counters()
	for name, totals := range counters.Policies {
		loads[name] = spec.PolicyLoad{Allowed: totals.Allowed, Refused: totals.Refused}
	}
	return loads
}
