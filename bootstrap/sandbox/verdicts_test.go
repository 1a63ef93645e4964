//go:build linux

package sandbox

import (
	"testing"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/store"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/ledger"
	"github.com/sandfleet/terraform-provider-sandfleet/test/layouttest"
)

// A newer agent's plan reads what the running daemon wrote. Never change the sample.
func TestStoredVerdictsOpen(t *testing.T) {
	layouttest.Root(t)
	const sample = `{"format":1,"faults":{"python":{"proved":"2026-12-20T09:14:02Z","cause":"no loop device"}},"suspected":{}}`
	if err := store.WriteFile(verdictsFile(), []byte(sample), 0o600); err != nil {
		t.Fatal(err)
	}
	recipe := ledger.Recipe{Name: "python"}
	recipe.Proved = time.Date(2026, time.December, 20, 9, 14, 2, 0, time.UTC)
	if got := Fault(t.Context(), recipe); got != "no loop device" {
		t.Errorf("the fault is %q", got)
	}
}
