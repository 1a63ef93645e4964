//go:build linux

package sandbox

import (
	"context"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/layout"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/store"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/ledger"
)

const verdictsFormat = 1

// verdicts are the results of the daemon's trials, by profile. They are a file,
// because a plan observes the host from another process.
type verdicts struct {
	Format int              `json:"format"`
	Faults map[string]fault `json:"faults"`
	// Suspected has the profiles that are on trial, and since when.
	Suspected map[string]time.Time `json:"suspected"`
}

// A fault is why a trial sandbox failed. Proved tells which apply of the profile it is about.
type fault struct {
	Proved time.Time `json:"proved"`
	Cause  string    `json:"cause"`
}

func verdictsFile() string { return layout.Run + "/health.json" }

func (v verdicts) write() error { return store.WriteJSON(verdictsFile(), v, 0o600) }

func readVerdicts() (v verdicts, err error) {
	err = store.ReadJSON(verdictsFile(), &v)
	return v, err
}

// Fault says why the host cannot start a recipe, and is empty if nothing is
// known against it. It waits a little for a trial that is under way.
func Fault(ctx context.Context, recipe ledger.Recipe) string {
	for {
		saved, _ := readVerdicts() // an older daemon keeps none
		if time.Since(saved.Suspected[recipe.Name]) > verdictTimeout {
			return saved.Faults[recipe.Name].faultOf(recipe)
		}
		select {
		case <-ctx.Done():
			return saved.Faults[recipe.Name].faultOf(recipe)
		case <-time.After(50 * time.Millisecond):
		}
	}
}
