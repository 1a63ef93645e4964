//go:build linux

package sandbox

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/control"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/ledger"
)

// stopGrace is how long a supervisor gets to end its sandbox in good order.
const stopGrace = 15 * time.Second

type reaper interface {
	reap(context.Context, ledger.ID) error
}

// stop ends a sandbox, by force if need be, and returns when nothing is left of it.
func stop(ctx context.Context, r reaper, id ledger.ID, why *control.Result) error {
	if watch, err := order(id, control.Order{Kind: control.OrderWatch}); err == nil {
		if conn, err := order(id, control.Order{Kind: control.OrderStop, Result: why}); err == nil {
			_ = conn.Close()
		}
		awaitClose(ctx, watch) // until the supervisor exits
	}
	if ctx.Err() != nil { // the supervisor may be ending in good order
		return ctx.Err()
	}
	return r.reap(ctx, id)
}

// StopAll ends every sandbox, and returns when nothing is left of them. It
// needs no daemon. The host must have no profile, or more may start.
func StopAll(ctx context.Context) error {
	var u units
	defer u.close()
	for {
		ids, err := ledger.List()
		if err != nil || len(ids) == 0 {
			return errors.Join(err, ledger.RemoveStrays())
		}
		var group errgroup.Group
		group.SetLimit(32)
		for _, id := range ids {
			group.Go(func() error { return stop(ctx, &u, id, control.Endf(control.Killed, "the host is leaving its pool")) })
		}
		if err := group.Wait(); err != nil {
			return err
		}
	}
}
