package resources

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/hashicorp/terraform-plugin-framework/diag"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/fleet"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// maxHostWarnings bounds what hosts can make one apply print.
const maxHostWarnings = 10

// hostWarnings gathers the spec.OutputWarnings of the hosts that an apply
// reaches, each warning once.
type hostWarnings struct {
	mu   sync.Mutex
	seen map[string]bool
}

func (w *hostWarnings) watch(want fleet.Want) fleet.Want {
	check := want.Check
	w.seen = map[string]bool{}
	want.Check = func(report *spec.Report, object spec.Object) error {
		w.mu.Lock()
		for line := range strings.Lines(object.Outputs[spec.OutputWarnings]) {
			if len(w.seen) < maxHostWarnings {
				w.seen[spec.Printable(line)] = true
			}
		}
		w.mu.Unlock()
		if check == nil {
			return nil
		}
		return check(report, object)
	}
	return want
}

func (w *hostWarnings) report(label string, diags *diag.Diagnostics) {
	if len(w.seen) > 0 {
		diags.AddWarning(fmt.Sprintf("Applied %s, with limits", label), strings.Join(slices.Sorted(maps.Keys(w.seen)), "\n\n"))
	}
}
