package resources

import (
	"context"
	"fmt"
	"maps"

	"github.com/hashicorp/terraform-plugin-framework/diag"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/fleet"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// warnOfPaused says how many paused sandboxes and snapshots are destroyed when a profile
// or a tenant is taken off its hosts, except those in staying. It says nothing if staying
// is unknown. Hosts that cannot be asked are reported elsewhere.
func (r *member[M, P]) warnOfPaused(ctx context.Context, on common, staying types.Map, diags *diag.Diagnostics) {
	if r.kind != spec.KindProfile && r.kind != spec.KindTenant || !known(on.Pool) || !known(on.Selector) || staying.IsUnknown() {
		return
	}
	pool, name := readSelected(ctx, on.Pool, on.Selector, diags), on.Name.ValueString()
	stays := staying.Elements()
	maps.DeleteFunc(pool.Hosts, func(host string, _ fleet.Member) bool { return stays[host] != nil })
	rooms, _ := r.shared.Fleet.Rooms(ctx, pool)
	var lost spec.OnDisk
	for _, room := range rooms {
		saved := room.Load.Profiles[name].OnDisk
		if r.kind == spec.KindTenant {
			saved = room.Load.Tenants[name].OnDisk
		}
		lost.Paused, lost.Snapshots = lost.Paused+saved.Paused, lost.Snapshots+saved.Snapshots
	}
	if lost != (spec.OnDisk{}) {
		diags.AddWarning("Paused sandboxes or snapshots would be destroyed", fmt.Sprintf(
			"This plan takes %s off hosts that hold its work. Paused sandboxes: %d. Snapshots: %d. To keep their files, use `sandfleet snapshot export` first.",
			spec.Ref{Kind: r.kind, Name: name}.Label(), lost.Paused, lost.Snapshots))
	}
}
