package resources

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/hashicorp/terraform-plugin-framework/attr"
	"github.com/hashicorp/terraform-plugin-framework/diag"
	"github.com/hashicorp/terraform-plugin-framework/path"
	"github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/tfsdk"
	"github.com/hashicorp/terraform-plugin-framework/types"
	"github.com/hashicorp/terraform-plugin-go/tftypes"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/fleet"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// crossChecker is a model that checks, after a rollout, what no single host can.
type crossChecker interface {
	crossCheck(s *step, statuses map[string]fleet.Status)
}

// Create saves no state if it fails. Terraform would taint that state and redo
// every host; without it, the next try adopts what this one has done.
func (r *member[M, P]) Create(ctx context.Context, req resource.CreateRequest, resp *resource.CreateResponse) {
	s := &step{ctx: ctx, diags: &resp.Diagnostics, Shared: r.shared, config: req.Config, private: resp.Private}
	if state, ok := r.apply(s, req.Plan, resp.State); ok && !s.diags.HasError() {
		resp.State.Raw = state
		setMemberIdentity(ctx, resp.State, resp.Identity, s.diags)
	}
}

// Update saves the new arguments even if it fails, with the unfinished hosts
// not ready, so that the next plan offers to finish just those.
func (r *member[M, P]) Update(ctx context.Context, req resource.UpdateRequest, resp *resource.UpdateResponse) {
	s := &step{ctx: ctx, diags: &resp.Diagnostics, Shared: r.shared, config: req.Config, private: resp.Private}
	if state, ok := r.apply(s, req.Plan, req.State); ok {
		resp.State.Raw = state
	}
	setMemberIdentity(ctx, resp.State, resp.Identity, s.diags)
}

// apply rolls a plan out. It is false if it failed, and the state must stay as it was.
func (r *member[M, P]) apply(s *step, plan tfsdk.Plan, state tfsdk.State) (tftypes.Value, bool) {
	ctx, diags := s.ctx, s.diags
	planned, prior := P(new(M)), r.prior(ctx, state, diags)
	if diags.Append(plan.Get(ctx, planned)...); diags.HasError() {
		return tftypes.Value{}, false
	}
	now := planned.Common()
	limit := now.Timeouts.Update
	if state.Raw.IsNull() {
		now.ID, limit = types.StringValue(rand.Text()), now.Timeouts.Create
	}
	ctx, cancel := within(ctx, limit, changeTimeout, diags)
	defer cancel()

	diags.Append(s.config.GetAttribute(ctx, path.Root("pool"), &now.Pool)...) // the plan may have kept old labels and drain flags
	s.ctx, s.pool = ctx, readSelected(ctx, now.Pool, now.Selector, diags)
	label := spec.Ref{Kind: r.kind, Name: now.Name.ValueString()}.Label()
	goal, err := planned.Goal(s, prior)
	if diags.HasError() {
		return tftypes.Value{}, false
	}
	ref := r.refValue(now, goal.Identity)
	if err == nil && !now.Ref.IsUnknown() && !now.Ref.Equal(ref) {
		err = errors.New("a file that it reads has changed since the plan: plan again")
	}
	if err != nil {
		diags.AddError("Could not apply "+label, sentence(err))
		return tftypes.Value{}, false
	}
	now.Ref = ref
	var warnings hostWarnings
	outcome := s.Fleet.Apply(ctx, s.pool, touched(now.Status), warnings.watch(r.want(planned)), goal)
	warnings.report(label, diags)
	reportOutcome(label, outcome, diags)
	warnOfHosts(s.Fleet, s.pool, now.parsedRef(), diags)
	if whole, ok := any(planned).(crossChecker); ok {
		whole.crossCheck(s, outcome.Status)
	}
	if prior != nil {
		old, mayLeave := readPool(ctx, P(prior).Common().Pool, diags), arrived(outcome, len(s.pool.Hosts)) || grantsAccess(r.kind)
		switch {
		case old.UID == s.pool.UID && mayLeave:
			r.deselect(s, label, now, P(prior).Common().Status)
		case old.UID == s.pool.UID:
		case !mayLeave:
			diags.AddError(fmt.Sprintf("Could not move %s to pool %q", label, s.pool.Name), fmt.Sprintf("It stays in pool %q. Mend the new hosts, then apply again.", old.Name))
			return tftypes.Value{}, false
		default:
			r.leave(ctx, old, s.pool, now.ID.ValueString(), diags)
		}
	}
	now.Status = withStatus(now.Status, withoutDrained(outcome.Status))
	return withoutUnknowns(withComputed(ctx, tfsdk.State(plan), planned, diags)), true
}

// arrived says that a rollout has finished, and has not failed on all of the
// resource's hosts. The outcome leaves out those that were up to date.
func arrived(outcome fleet.Outcome, hosts int) bool {
	settled := len(outcome.Status) < hosts || slices.ContainsFunc(slices.Collect(maps.Values(outcome.Status)), fleet.Status.Settled)
	return outcome.Stopped == nil && (len(outcome.Failures) == 0 || settled)
}

// grantsAccess marks the kinds that leave their old hosts even if the new ones
// fail. The others stay until an apply succeeds, so that sandboxes keep a place to run.
func grantsAccess(kind spec.Kind) bool {
	return kind == spec.KindTenant || kind == spec.KindCredential || kind == spec.KindAPI
}

// deselect takes a resource off the hosts that its selector has ceased to match.
func (r *member[M, P]) deselect(s *step, label string, now *common, before types.Map) {
	dropped := before.Elements()
	maps.DeleteFunc(dropped, func(name string, _ attr.Value) bool { _, selected := s.pool.Hosts[name]; return selected })
	from := readPool(s.ctx, now.Pool, s.diags).Only(slices.Collect(maps.Keys(dropped)))
	if left := s.Fleet.Withdraw(s.ctx, from, r.kind, now.ID.ValueString()); len(left) > 0 {
		s.diags.AddWarning(fmt.Sprintf("Could not take %s off %s that its selector no longer matches", label, countHosts(len(left))),
			left.String()+"\n\nThe next plan that reaches such a host offers to finish the removal.")
	}
}

// leave takes a resource off the pool that it has moved from. The state forgets
// that pool now, so a failure can only be reported.
func (r *member[M, P]) leave(ctx context.Context, old, now fleet.Pool, id string, diags *diag.Diagnostics) {
	for _, host := range now.Hosts {
		maps.DeleteFunc(old.Hosts, func(_ string, other fleet.Member) bool { return placeOf(other) == placeOf(host) })
	}
	if left := r.shared.Fleet.Withdraw(ctx, old, r.kind, id); len(left) > 0 {
		diags.AddWarning(fmt.Sprintf("Could not take a moved %s off %s of pool %q", r.kind, countHosts(len(left)), old.Name),
			left.String()+"\n\nIt stays there until the host leaves that pool.")
	}
}

// want is what a model with a known ref expects of each host.
func (r *member[M, P]) want(m P) fleet.Want {
	want := fleet.Want{Ref: m.Common().parsedRef(), Token: spec.Token(m.Common().ID.ValueString())}
	if outputs, ok := any(m).(reporter); ok {
		var mu sync.Mutex
		want.Check = func(report *spec.Report, object spec.Object) error {
			mu.Lock()
			defer mu.Unlock()
			return outputs.learn(report.Facts.Architecture, object.Outputs)
		}
	}
	return want
}

// Read never finds the resource gone: a host that lacks it has drifted.
func (r *member[M, P]) Read(ctx context.Context, req resource.ReadRequest, resp *resource.ReadResponse) {
	diags := &resp.Diagnostics
	setMemberIdentity(ctx, req.State, resp.Identity, diags)
	current := P(r.prior(ctx, req.State, diags))
	if current == nil {
		return
	}
	now := current.Common()
	ctx, cancel := within(ctx, now.Timeouts.Read, readTimeout, diags)
	defer cancel()
	pool, want := readPool(ctx, now.Pool, diags), r.want(current)
	if len(now.Selector.Elements()) > 0 {
		// The stored labels may be old, so the status says which hosts are selected. Any
		// other that has the resource joins them, and the plan then takes it off again.
		pool = pool.Only(append(sortedKeys(now.Status), r.shared.Fleet.Holders(ctx, pool, want.Token)...))
	}
	statuses, unread := r.shared.Fleet.Survey(ctx, pool, readStatus(now.Status), func(string) fleet.Want { return want })
	warnUnread(r.shared.Fleet, pool, unread, diags)
	warnOfHosts(r.shared.Fleet, pool, want.Ref, diags)
	if m, ok := any(current).(reviewer); ok && len(unread) == 0 {
		var reports []*spec.Report
		for _, name := range pool.Names() {
			if report := r.shared.Fleet.Host(pool, name).Seen(); report != nil {
				reports = append(reports, report)
			}
		}
		m.review(reports, diags)
	}
	now.Status = withStatus(now.Status, withoutDrained(statuses))
	resp.State.Raw = withComputed(ctx, req.State, current, diags)
}

// Delete has nothing to do after a bare import: no host bears the token yet.
func (r *member[M, P]) Delete(ctx context.Context, req resource.DeleteRequest, resp *resource.DeleteResponse) {
	diags := &resp.Diagnostics
	current := P(r.prior(ctx, req.State, diags))
	if current == nil {
		return
	}
	now := current.Common()
	ctx, cancel := within(ctx, now.Timeouts.Delete, changeTimeout, diags)
	defer cancel()
	pool, want := readPool(ctx, now.Pool, diags), r.want(current)
	if left := r.shared.Fleet.Remove(ctx, pool, r.kind, now.ID.ValueString()); !removalFailed(ctx, pool, want.Label(), left, diags) {
		warnMissed(r.shared.Fleet, pool, left, diags)
	}
}
