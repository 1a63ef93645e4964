package resources

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/hashicorp/terraform-plugin-framework/attr"
	"github.com/hashicorp/terraform-plugin-framework/diag"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/fleet"
)

var statusType = types.ObjectType{AttrTypes: map[string]attr.Type{"state": types.StringType, "reason": types.StringType}}

func statusAttribute(what, settled string) schema.Attribute {
	return schema.MapNestedAttribute{
		Computed:            true,
		MarkdownDescription: "Where " + what + ", by the host's name. A plan marks unknown the entry of each host that it will touch.",
		NestedObject: schema.NestedAttributeObject{Attributes: map[string]schema.Attribute{
			"state": schema.StringAttribute{Computed: true,
				MarkdownDescription: settled + ", `drifted`, `pending`, `failed` or `unreachable`. A host that a refresh cannot reach keeps its last state."},
			"reason": schema.StringAttribute{Computed: true, MarkdownDescription: "What differs or went wrong. Empty when nothing does."},
		}},
	}
}

// readStatus returns the known entries of a status attribute.
func readStatus(value types.Map) map[string]fleet.Status {
	statuses := map[string]fleet.Status{}
	for name, entry := range value.Elements() {
		if object, ok := entry.(types.Object); ok && !object.IsUnknown() {
			attributes := object.Attributes()
			statuses[name] = fleet.Status{State: fleet.State(text(attributes["state"])), Reason: text(attributes["reason"])}
		}
	}
	return statuses
}

func statusEntry(status fleet.Status) attr.Value {
	return types.ObjectValueMust(statusType.AttrTypes, map[string]attr.Value{
		"state": types.StringValue(string(status.State)), "reason": types.StringValue(status.Reason),
	})
}

// withStatus returns a status attribute with some entries set.
func withStatus(value types.Map, statuses map[string]fleet.Status) types.Map {
	entries := value.Elements()
	for name, status := range statuses {
		entries[name] = statusEntry(status)
	}
	return types.MapValueMust(statusType, entries)
}

// withoutDrained is for the resources in a pool. Only the pool reports that a host
// is drained, so that draining one changes nothing else.
func withoutDrained(statuses map[string]fleet.Status) map[string]fleet.Status {
	for name, status := range statuses {
		if status.State == fleet.Drained {
			statuses[name] = fleet.Status{State: fleet.Ready}
		}
	}
	return statuses
}

// planStatus has an entry for each of hosts. It marks unknown those that the apply will touch: those that are
// not settled, those that are reached in a new way, and those that have changed.
// It depends on the state and the configuration alone, because Terraform plans
// again during the apply and must get the same answer.
func planStatus(ctx context.Context, ref, priorRef types.Object, hosts, last types.Map, changed func(host string) bool) types.Map {
	now, before := fields(ctx, ref), fields(ctx, priorRef)
	if hosts.IsUnknown() {
		return types.MapUnknown(statusType)
	}
	samePool := known(now["uid"]) && now["uid"].Equal(before["uid"])
	statuses, priorHosts := readStatus(last), elements(before["hosts"])
	entries := hosts.Elements()
	for name, host := range entries {
		entries[name] = types.ObjectUnknown(statusType.AttrTypes)
		if samePool && statuses[name].Settled() && sameFields(ctx, host, priorHosts[name], "address", "port", "user", "host_key", "instance_id") && !changed(name) {
			entries[name] = statusEntry(statuses[name])
		}
	}
	return types.MapValueMust(statusType, entries)
}

// touched lists the hosts that a plan has marked.
func touched(status types.Map) []string {
	entries := status.Elements()
	maps.DeleteFunc(entries, func(_ string, entry attr.Value) bool { return !entry.IsUnknown() })
	return slices.Sorted(maps.Keys(entries))
}

// warnUnread makes one warning of the hosts that a refresh could not read.
func warnUnread(f *fleet.Fleet, pool fleet.Pool, unread fleet.Failures, diags *diag.Diagnostics) {
	if fresh := f.Unreported("read", pool, unread); len(fresh) > 0 {
		diags.AddWarning(fmt.Sprintf("Could not read %s of pool %q", countHosts(len(fresh)), pool.Name),
			fresh.String()+"\n\nA host that cannot be read keeps its last known state.")
	}
}

// reportOutcome turns a rollout's failures into an error, or into a warning
// while they are within the pool's budget.
func reportOutcome(label string, outcome fleet.Outcome, diags *diag.Diagnostics) {
	switch {
	case outcome.Stopped != nil:
		diags.AddError("Could not apply "+label, strings.TrimSpace(outcome.Failures.String()+"\n\n"+outcome.Stopped.Error()))
	case len(outcome.Failures) > 0:
		diags.AddWarning(fmt.Sprintf("Could not apply %s on %s", label, countHosts(len(outcome.Failures))),
			outcome.Failures.String()+"\n\nThis is within the pool's failure budget. The next plan offers to finish the work.")
	}
}

// warnForgotten names the hosts that left a pool without being cleaned.
func warnForgotten(pool fleet.Pool, left fleet.Failures, diags *diag.Diagnostics) {
	if len(left) > 0 {
		diags.AddWarning(fmt.Sprintf("Forgot %s of pool %q", countHosts(len(left)), pool.Name),
			left.String()+"\n\nWhat sandfleet put there stays. To clean such a host, run `sudo sandfleet uninstall --yes` on it.")
	}
}

// warnMissed makes one warning of the hosts that destroyed resources stay on.
func warnMissed(f *fleet.Fleet, pool fleet.Pool, left fleet.Failures, diags *diag.Diagnostics) {
	if fresh := f.Unreported("remove", pool, left); len(fresh) > 0 {
		outlook := "The hosts that were reached remember this. When a plan reaches both, the pool offers to finish the removal."
		if len(left) == len(pool.Hosts) {
			outlook = "No host was reached to remember this. Unless this apply also changes the pool, the resources stay until their host leaves it."
		}
		diags.AddWarning(fmt.Sprintf("Could not remove resources from %s of pool %q", countHosts(len(fresh)), pool.Name), fresh.String()+"\n\n"+outlook)
	}
}

// removalFailed reports the failures that must keep a resource in the state.
func removalFailed(ctx context.Context, pool fleet.Pool, label string, left fleet.Failures, diags *diag.Diagnostics) bool {
	failed := len(left) > 0 && (left.Blocks(len(pool.Hosts)) || ctx.Err() != nil)
	if failed {
		diags.AddError("Could not remove "+label, left.String())
	}
	return failed
}

func countHosts(n int) string {
	if n == 1 {
		return "1 host"
	}
	return fmt.Sprintf("%d hosts", n)
}
