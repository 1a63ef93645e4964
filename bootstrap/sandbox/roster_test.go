//go:build linux

package sandbox

import (
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/control"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/ledger"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

func drawShape(t *rapid.T, most int64) spec.Shape {
	amount := rapid.Int64Range(1, most)
	return spec.Shape{MilliCPUs: amount.Draw(t, "cpus"), MemoryMiB: amount.Draw(t, "memory"), DiskMiB: amount.Draw(t, "disk")}
}

func TestWarmSandboxesGiveWayAndNoMore(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		total := drawShape(t, 40)
		within := func(s spec.Shape) bool { return s.Minus(total) == spec.Shape{} }
		var r roster
		for range rapid.IntRange(1, 30).Draw(t, "arrivals") {
			shape := drawShape(t, 8)
			next := track(ledger.NewEntry(ledger.Recipe{Profile: spec.Profile{Limits: spec.Limits{Shape: shape}}}))
			competitors := (*tracked).staying
			if rapid.Bool().Draw(t, "claimed") {
				next.Claim, competitors = &control.Claim{}, (*tracked).inUse
			}
			if !r.fits(shape, total, competitors) {
				continue
			}
			r = append(r, next)
			for _, evicted := range r.evictions(total) {
				if evicted.Claim != nil || within(r.sum((*tracked).staying)) {
					t.Fatalf("evicted a sandbox that is in use, or that fits")
				}
				evicted.ending = true
			}
			if used := r.sum((*tracked).staying); !within(used) {
				t.Fatalf("sandboxes take %+v of %+v", used, total)
			}
		}
	})
}

func TestFind(t *testing.T) {
	sandbox := func(id ledger.ID, name string, owner uint32, ending bool) *tracked {
		return &tracked{Entry: ledger.Entry{ID: id, Claim: &control.Claim{Name: name, Owner: control.Owner{UID: owner}}}, ending: ending}
	}
	r := roster{
		sandbox("older", "done", 1, true), sandbox("newer", "done", 1, true),
		sandbox("ann", "task", 1, false), sandbox("ended", "task", 1, true), sandbox("bob", "task", 2, false),
		sandbox("other", "mine", 1, false), sandbox("root", "mine", 0, false),
		sandbox("expired", "job", 0, true), sandbox("member", "job", 1, false),
		sandbox("unnamed", "", 1, false), {Entry: ledger.Entry{ID: "warm"}},
	}
	for _, c := range []struct {
		target string
		uid    uint32
		want   string
	}{
		{"task", 1, "ann"},
		{"task", 2, "bob"},
		{"done", 1, "newer"},
		{"mine", 0, "root"},
		{"job", 0, "expired"},
		{"bob", 0, "bob"},
		{"task", 0, "several users"},
		{"bob", 1, "you have no sandbox"},
		{"", 1, "you have no sandbox"},
		{"warm", 0, "you have no sandbox"},
	} {
		found, err := r.find(c.target, c.uid)
		if err != nil && !strings.HasPrefix(err.Error(), c.want) || err == nil && string(found.ID) != c.want {
			t.Errorf("find(%q) for user %d = %+v, %v; want %s", c.target, c.uid, found, err, c.want)
		}
	}
}
