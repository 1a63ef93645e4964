//go:build linux

package service

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/gateway"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// Request is something that root can ask of the service.
type Request string

// The requests.
const (
	// Report changes nothing.
	Report Request = "report"
	// Reload reads the catalog, cuts what it denies, and repairs the uplink.
	Reload Request = "reload"
	// AccountAll logs now how many events each sandbox has had dropped.
	AccountAll Request = "account"
	// Account does the same for one sandbox.
	Account Request = "account-sandbox"
	// Narrow replaces one sandbox's own rules.
	Narrow Request = "narrow"
)

// Arguments follow a request that is about one sandbox.
type Arguments struct {
	Sandbox string            `json:"sandbox"`
	Rules   spec.NetworkRules `json:"rules,omitzero"`
}

func (r Request) hasArguments() bool { return r == Account || r == Narrow }

// protocolVersion is missing from the first release's replies. That service
// ignores a request that it does not know, and reports no problem.
const protocolVersion = 2

// Status is the reply to every request.
type Status struct {
	Version int `json:"version"`
	// Policies holds the spec.Hash of each policy that the service enforces.
	Policies map[string]string `json:"policies"`
	// Outdated says that the service runs another program than the installed agent.
	Outdated bool `json:"outdated,omitempty"`
	// Busy says that a restart would cut a connection. Only Report sets it.
	Busy bool `json:"busy,omitempty"`
	// Unfed answers Account: the events that the sandbox's feed had no room for.
	Unfed uint64 `json:"unfed,omitempty"`
	// Overflowed answers Account: the kernel has dropped reports, of any sandbox, since this sandbox's last Account.
	Overflowed bool `json:"overflowed,omitempty"`

	Problem string `json:"problem,omitempty"`
}

// IsFirstRelease reports whether the service can neither say if it is busy, nor hand connections over.
func (s Status) IsFirstRelease() bool { return s.Version == 0 }

// ErrDown means that no service listens, as during a restart.
var ErrDown = errors.New("it is not running")

func controlSocket(g gateway.Gateway) string { return filepath.Join(g.Dir, "control.sock") }

// Ask sends a request, and waits for the service to carry it out.
func Ask(ctx context.Context, g gateway.Gateway, request Request, arguments Arguments) (Status, error) {
	var reply Status
	conn, err := new(net.Dialer).DialContext(ctx, "unix", controlSocket(g))
	if err != nil {
		return reply, ErrDown
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	encoder := json.NewEncoder(conn)
	if err = encoder.Encode(request); request.hasArguments() {
		_ = encoder.Encode(arguments) // the first release may have answered already
	}
	switch {
	case err != nil || json.NewDecoder(conn).Decode(&reply) != nil:
		return reply, errors.New("it does not answer")
	case reply.Problem != "":
		return reply, errors.New(reply.Problem)
	case reply.IsFirstRelease() && request.hasArguments():
		return reply, errors.New("it is from an earlier release: apply the pool again")
	}
	reply.Outdated = reply.Outdated || reply.IsFirstRelease()
	return reply, nil
}

func listenControl(g gateway.Gateway) (net.Listener, error) {
	path := controlSocket(g)
	if err := os.RemoveAll(path); err != nil {
		return nil, err
	}
	listener, err := new(net.ListenConfig).Listen(context.Background(), "unix", path)
	if err != nil {
		return nil, err
	}
	return listener, os.Chmod(path, 0o600)
}

func (s *Service) serveControl() error {
	return accept(s.control, func(conn net.Conn) {
		defer conn.Close()
		_ = conn.SetReadDeadline(time.Now().Add(greetingTimeout))
		var request Request
		var arguments Arguments
		decoder := json.NewDecoder(conn)
		if decoder.Decode(&request) != nil || request.hasArguments() && decoder.Decode(&arguments) != nil {
			return
		}
		reply := Status{Version: protocolVersion, Policies: map[string]string{}, Outdated: s.config.Outdated()}
		if err := s.handle(request, arguments, &reply); err != nil {
			reply.Problem = err.Error()
		}
		for name, p := range *s.policies.Load() {
			reply.Policies[name] = p.hash
		}
		_ = json.NewEncoder(conn).Encode(reply)
	})
}

func (s *Service) handle(request Request, arguments Arguments, reply *Status) error {
	if netns, err := os.Stat(s.config.Gateway.Netns()); err != nil || !os.SameFile(netns, s.netns) {
		return errors.New("it serves a gateway that has been removed")
	}
	switch request {
	case Report:
		reply.Busy = s.Busy()
	case Reload:
		return errors.Join(s.reload(), s.repairUplink())
	case AccountAll:
		s.reportDropped(s.allSandboxes())
	case Account:
		if attachment, err := s.config.Gateway.Find(arguments.Sandbox); err == nil {
			box, overflows := s.remember(attachment), s.overflows.Load()
			s.reportDropped([]*sandbox{box})
			reply.Overflowed = box.overflowsSeen.Swap(overflows) != overflows
		}
		reply.Unfed = s.events.TakeUnfed(arguments.Sandbox)
	case Narrow:
		attachment, err := s.config.Gateway.Find(arguments.Sandbox)
		if err != nil {
			return fmt.Errorf("%s has no link to the gateway", arguments.Sandbox)
		}
		return s.narrow(s.remember(attachment), arguments.Rules)
	default:
		return fmt.Errorf("it does not know the request %q", request)
	}
	return nil
}
