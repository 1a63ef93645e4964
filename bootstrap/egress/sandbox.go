//go:build linux

package egress

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/eventlog"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/service"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/policy"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// ErrUnenforceable means that a sandbox's rules are malformed, or that the sandbox could get round them.
var ErrUnenforceable = errors.New("the network rules cannot be enforced")

// CheckRules accepts rules for Narrow. policyName is "" for a sandbox with no network.
func CheckRules(policyName string, rules spec.NetworkRules) error {
	narrowing, err := policy.CompileNarrowing(rules)
	if err != nil {
		return fmt.Errorf("%w: %w", ErrUnenforceable, err)
	}
	deniesDomains, deniesCIDRs := narrowing.Exceptions()
	if policyName == "" || !deniesDomains && !deniesCIDRs {
		return nil
	}
	text, err := policies().Get(policyName)
	if err != nil {
		return err
	}
	const remedy = "deny " + spec.AnyAddress + ", and allow what the sandbox needs"
	switch {
	case deniesDomains && opensEveryAddress(text):
		return fmt.Errorf("%w: the egress policy opens every public address, so a denied domain could be reached by its address: %s", ErrUnenforceable, remedy)
	case deniesCIDRs && text.Network.Proxy != "":
		return fmt.Errorf("%w: the pool's network.proxy resolves names, so a denied address could be reached by a name: %s", ErrUnenforceable, remedy)
	}
	return nil
}

func opensEveryAddress(p spec.EgressPolicy) bool {
	return p.Audit || slices.ContainsFunc(p.Allow, func(rule spec.EgressRule) bool {
		return len(rule.Domains) == 0 && slices.ContainsFunc(rule.CIDRs, func(cidr string) bool { return strings.HasSuffix(cidr, "/0") })
	})
}

// Narrow replaces an attachment's own rules, which can only take away from its
// policy. When it returns, the connections that they deny have been cut.
func Narrow(ctx context.Context, id string, rules spec.NetworkRules) error {
	if err := checkID(id); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, reloadTimeout)
	defer cancel()
	for deadline := time.Now().Add(bootWait); ; time.Sleep(50 * time.Millisecond) {
		_, err := service.Ask(ctx, theGateway(), service.Narrow, service.Arguments{Sandbox: id, Rules: rules})
		if err == nil {
			return nil
		} else if !errors.Is(err, service.ErrDown) || ctx.Err() != nil || time.Now().After(deadline) {
			return fmt.Errorf("set the sandbox's network rules: %s: %w", Unit, err)
		}
	}
}

// A Feed delivers one attachment's events, each once. It is for one goroutine at a time.
type Feed struct {
	*eventlog.Feed
	id string
}

// OpenFeed starts a feed of the events that are still to come. It needs root.
// Detach ends the feed, but Read still delivers what came before.
func OpenFeed(id string) (*Feed, error) {
	if err := checkID(id); err != nil {
		return nil, err
	}
	feed, err := eventlog.CreateFeed(feedDir(), id, serviceUser)
	if err != nil {
		return nil, fmt.Errorf("follow the egress log: %w", err)
	}
	return &Feed{feed, id}, nil
}

// Read passes the events since the last call. Those that were left out come as
// events of the kind Dropped. An error means that some may be missing uncounted.
func (f *Feed) Read(ctx context.Context, each func(eventlog.Event)) error {
	ctx, cancel := context.WithTimeout(ctx, reportTimeout)
	defer cancel()
	status, err := service.Ask(ctx, theGateway(), service.Account, service.Arguments{Sandbox: f.id})
	if err != nil {
		err = fmt.Errorf("%s: %w", Unit, err)
	} else if status.Overflowed {
		err = errors.New("the kernel reported packets faster than they could be logged")
	}
	err = errors.Join(err, f.Feed.Read(func(event eventlog.Event) error { each(event); return nil }))
	if status.Unfed > 0 {
		each(eventlog.Event{Time: time.Now().UTC(), Sandbox: f.id, Kind: eventlog.Dropped, Count: status.Unfed, Reason: "there was no room for them in /run"})
	}
	return err
}
