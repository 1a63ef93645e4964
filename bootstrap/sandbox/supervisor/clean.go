//go:build linux

package supervisor

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/runtimes/machine"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/ledger"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/snapshot"
)

// Clean removes what a dead supervisor left. Its unit must have stopped.
func Clean(ctx context.Context, id ledger.ID, drivers machine.Drivers) error {
	// An entry without its file was being removed, which is the last step.
	entry, err := ledger.Read(id)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := release(ctx, entry, drivers, realHost{}); err != nil {
		return err
	}
	return id.Remove()
}

// release removes everything of a stopped sandbox but its entry. Its cgroups
// go with its unit, and its network namespace with its last process.
func release(ctx context.Context, entry ledger.Entry, drivers machine.Drivers, host Host) error {
	detachErr := host.Disconnect(ctx, entry)
	if driver, ok := drivers[entry.Recipe.Runtime.Kind]; ok {
		// Deleting the directory could reach through a mount that is left in it.
		if err := driver.Clean(configFor(entry)); err != nil {
			return errors.Join(detachErr, fmt.Errorf("clean up after %s: %w", entry.Recipe.Runtime.Label(), err))
		}
	}
	return errors.Join(detachErr, os.RemoveAll(entry.ID.Dir()), os.RemoveAll(entry.ID.ImageDir()), snapshot.Discard(entry.ID))
}
