package fleet

import (
	"context"
	"maps"
	"slices"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// Remove takes the resource with an ID off every host. The failures are the hosts
// that still have it. The others remember that it was destroyed, so that the
// pool can take it off those hosts when they are back.
func (f *Fleet) Remove(ctx context.Context, pool Pool, kind spec.Kind, id string) Failures {
	remove := func(names []string, removal spec.Removal) Failures {
		return collect(Each(f, pool, names, func(h *Host) error { return h.remove(ctx, removal) }))
	}
	missed := remove(pool.Names(), spec.Removal{Kind: kind, Token: spec.Token(id)})
	if len(missed) > 0 && !missed.Blocks(len(pool.Hosts)) && ctx.Err() == nil {
		f.missed.Store(spec.Token(id), pool.UID)
		witnesses := slices.DeleteFunc(pool.Names(), func(name string) bool {
			return missed[name] != nil || !f.Host(pool, name).Seen().InPool(pool.UID)
		})
		remove(witnesses, spec.Removal{Kind: kind, Destroyed: id})
	}
	return missed.withoutAgentless()
}

// Withdraw is Remove for a resource that lives on in another pool. It spares the
// hosts that have gone there too, and no host learns the ID.
func (f *Fleet) Withdraw(ctx context.Context, pool Pool, kind spec.Kind, id string) Failures {
	return collect(Each(f, pool, pool.Names(), func(h *Host) error {
		if report, err := h.Report(ctx); err != nil || !report.InPool(pool.UID) {
			return err
		}
		return h.remove(ctx, spec.Removal{Kind: kind, Token: spec.Token(id)})
	})).withoutAgentless()
}

// withoutAgentless drops the hosts with no agent, which most likely have nothing of ours to remove.
func (f Failures) withoutAgentless() Failures {
	maps.DeleteFunc(f, func(_ string, failure *spec.Failure) bool { return failure.Code == spec.NoAgent })
	return f
}

// remove goes over the link that holds the host's lock, if this apply has one.
// Terraform deletes with the old state, which may describe another login.
func (h *Host) remove(ctx context.Context, removal spec.Removal) error {
	if _, err := h.Report(ctx); err != nil {
		return err
	}
	via := h.lockHolder()
	_, err := via.change(ctx, spec.PathRemove, removal)
	if now := h.lockHolder(); spec.CodeOf(err) == spec.Busy && now.link != via.link {
		_, err = now.change(ctx, spec.PathRemove, removal)
	}
	return err
}

// Missed returns the tokens of the resources that this apply could not take off
// every host of a pool.
func (f *Fleet) Missed(uid string) []string {
	var tokens []string
	for token, pool := range f.missed.Range {
		if text, _ := token.(string); pool == uid {
			tokens = append(tokens, text)
		}
	}
	return tokens
}

// orphans returns the tokens of the destroyed resources that hosts still have,
// going by the reports that have been read. Those known from before stay while a
// host is unread.
func (f *Fleet) orphans(pool Pool, before []string) []string {
	destroyed, held := slices.Clone(before), map[string]bool{}
	for name := range pool.Hosts {
		report := f.Host(pool, name).Seen()
		if report == nil {
			for _, token := range before {
				held[token] = true
			}
			continue
		}
		for _, id := range report.Destroyed {
			destroyed = append(destroyed, spec.Token(id))
		}
		for _, object := range report.Objects {
			held[object.Token] = true
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(slices.DeleteFunc(destroyed, func(token string) bool { return !held[token] }))))
}

// Blocks says whether the failures of a removal from a number of hosts must
// fail it. One bad host never does. But if every host refuses the login, our key
// is probably wrong, and dropping them all from the state would lose the fleet.
func (f Failures) Blocks(hosts int) bool {
	gone := f.count(spec.Unreachable) + f.count(spec.Untrusted) + f.count(spec.NoAgent)
	return f.count(spec.Busy)+f.count(spec.TooNew) > 0 || len(f) == hosts && gone < hosts
}

// HasRoot says that our credentials give root on some host of a pool.
func (f *Fleet) HasRoot(ctx context.Context, pool Pool) bool {
	return len(collect(Each(f, pool, pool.Names(), func(h *Host) error { return h.privileged(ctx) }))) < len(pool.Hosts)
}

func collect(errs map[string]error) Failures {
	failures := Failures{}
	for name, err := range errs {
		if err != nil {
			failures[name] = spec.AsFailure(err)
		}
	}
	return failures
}
