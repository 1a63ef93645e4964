package fleet

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// State is how far a resource is on one host.
type State string

// The states.
const (
	Ready       State = "ready"
	Drained     State = "drained" // up to date, and taking no new sandboxes
	Drifted     State = "drifted" // was ready, and has been changed by something else
	Pending     State = "pending" // the change has not been tried there yet
	Failed      State = "failed"
	Unreachable State = "unreachable" // the last apply could not reach it
)

// Status is one entry of a resource's status attribute.
type Status struct {
	State  State  `tfsdk:"state"`
	Reason string `tfsdk:"reason"`
}

// Settled says that an apply has nothing to do on the host.
func (s Status) Settled() bool { return s.State == Ready || s.State == Drained }

// UpToDate is the status of a host that needs nothing.
func UpToDate(drain bool) Status {
	if drain {
		return Status{State: Drained}
	}
	return Status{State: Ready}
}

func statusOf(failure *spec.Failure) Status {
	states := map[spec.Code]State{spec.Unreachable: Unreachable, spec.Untrusted: Unreachable, spec.Waiting: Pending}
	return Status{State: cmp.Or(states[failure.Code], Failed), Reason: failure.Reason()}
}

// Want is what one host should hold for a resource.
type Want struct {
	spec.Ref
	Token string
	// Check, if set, compares what the host made with what the resource expects.
	// It may be called for many hosts at once.
	Check func(report *spec.Report, object spec.Object) error
}

// shortfall says how a report falls short, or "" if it does not.
func (w Want) shortfall(report *spec.Report) (reason string, state State) {
	object, found := report.Find(w.Kind, w.Name)
	switch {
	case !found:
		return w.Label() + " is missing", Drifted
	case object.Token != w.Token:
		return fmt.Sprintf("%s belongs to another resource", object.Label()), Drifted
	case object.Ref != w.Ref:
		return "the host has another version of " + w.Label(), Drifted
	case len(object.Differences) > 0:
		return spec.Printable(strings.Join(object.Differences, "; ")), Drifted
	}
	for _, other := range report.Objects {
		if other.Became(w.Ref, w.Token) {
			return "the host still has it as " + other.Label(), Drifted
		}
	}
	if w.Check != nil {
		if err := w.Check(report, object); err != nil {
			return spec.AsFailure(err).Reason(), statusAfterCheck(err)
		}
	}
	return "", Ready
}

func statusAfterCheck(err error) State {
	if spec.CodeOf(err) == spec.Waiting {
		return Pending
	}
	return Drifted
}

// Survey compares every host with what it should hold, and changes nothing. A
// host that cannot be read keeps its last status, and is among the failures.
func (f *Fleet) Survey(ctx context.Context, pool Pool, last map[string]Status, want func(host string) Want) (map[string]Status, Failures) {
	errs := f.readAll(ctx, pool)
	statuses, unread := make(map[string]Status, len(errs)), Failures{}
	for name, err := range errs {
		host := f.Host(pool, name)
		status, failure := refreshedStatus(want(name), host.Seen(), err, cmp.Or(last[name], Status{State: Pending}))
		if status.Settled() {
			status = UpToDate(host.drain)
		}
		if statuses[name] = status; failure != nil {
			unread[name] = failure
		}
	}
	return statuses, unread
}

// Holders lists the hosts that have a record with a token, among those that can be read.
func (f *Fleet) Holders(ctx context.Context, pool Pool, token string) []string {
	errs := f.readAll(ctx, pool)
	return slices.DeleteFunc(pool.Names(), func(name string) bool {
		return errs[name] != nil || !slices.ContainsFunc(f.Host(pool, name).Seen().Objects, func(o spec.Object) bool { return o.Token == token })
	})
}

func (f *Fleet) readAll(ctx context.Context, pool Pool) map[string]error {
	return Each(f, pool, pool.Names(), func(h *Host) error {
		_, err := h.Report(ctx)
		return err
	})
}

func refreshedStatus(want Want, report *spec.Report, err error, last Status) (Status, *spec.Failure) {
	var now Status
	switch code := spec.CodeOf(err); {
	case err == nil:
		now.Reason, now.State = want.shortfall(report)
	case code == spec.NoAgent:
		now = Status{State: Drifted, Reason: spec.AsFailure(err).Reason()}
	case code == spec.TooNew:
		return statusOf(spec.AsFailure(err)), spec.AsFailure(err)
	default:
		return last, spec.AsFailure(err)
	}
	switch {
	case now.Settled() || last.Settled() || last.State == Drifted:
		return now, nil
	case last.State == Failed:
		return last, nil // why it failed says more than what is missing
	}
	return Status{State: Pending, Reason: now.Reason}, nil
}

// Failures holds what went wrong on each host.
type Failures map[string]*spec.Failure

// hosts lists those whose failure has a code.
func (f Failures) hosts(code spec.Code) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(f)), func(name string) bool { return f[name].Code != code })
}

func (f Failures) count(code spec.Code) int { return len(f.hosts(code)) }

// String names every host, with a line for each kind of failure. Past a few
// lines it only names the rest, so that a fleet-wide fault stays readable.
func (f Failures) String() string {
	const mostLines = 10
	var texts []string
	hosts := map[string][]string{}
	for _, name := range slices.Sorted(maps.Keys(f)) {
		text := f[name].Error()
		if hosts[text] == nil && len(texts) >= mostLines {
			text = "not shown here."
		}
		if hosts[text] == nil {
			texts = append(texts, text)
		}
		hosts[text] = append(hosts[text], name)
	}
	for i, text := range texts {
		texts[i] = fmt.Sprintf("%s: %s", ListHosts(hosts[text]), text)
	}
	return strings.Join(texts, "\n")
}

// ListHosts names hosts in a sentence.
func ListHosts(names []string) string {
	quoted := make([]string, len(names))
	for i, name := range names {
		quoted[i] = fmt.Sprintf("%q", name)
	}
	if len(names) == 1 {
		return "host " + quoted[0]
	}
	return "hosts " + strings.Join(quoted, ", ")
}
