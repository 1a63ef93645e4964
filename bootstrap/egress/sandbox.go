//go:build linux

package egress

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/eventlog"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/service"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// ErrUnenforceable means that Narrow refused the rules, and changed nothing.
var ErrUnenforceable = service.ErrUnenforceable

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
		if err == nil || errors.Is(err, ErrUnenforceable) {
			return err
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
