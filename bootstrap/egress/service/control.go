//go:build linux

package service

import (
	"context"
	"encoding/json"
	"errors"
	"net"
	"os"
	"path/filepath"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/gateway"
)

// Request is something that root can ask of the service.
type Request string

// The requests.
const (
	// Report changes nothing.
	Report Request = "report"
	// Reload reads the catalog, cuts what it denies, and repairs the uplink.
	Reload Request = "reload"
	// Account logs now how many events have been dropped.
	Account Request = "account"
)

type status struct {
	Policies map[string]string `json:"policies"`
	Problem  string            `json:"problem,omitempty"`
}

func controlSocket(g gateway.Gateway) string { return filepath.Join(g.Dir, "control.sock") }

// Ask returns the spec.Hash of each policy that the service enforces.
func Ask(ctx context.Context, g gateway.Gateway, request Request) (map[string]string, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "unix", controlSocket(g))
	if err != nil {
		return nil, errors.New("it is not running")
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	var reply status
	if json.NewEncoder(conn).Encode(request) != nil || json.NewDecoder(conn).Decode(&reply) != nil {
		return nil, errors.New("it does not answer")
	}
	if reply.Problem != "" {
		return nil, errors.New(reply.Problem)
	}
	return reply.Policies, nil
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
		_ = conn.SetReadDeadline(time.Now().Add(greetingTimeout))
		var request Request
		if json.NewDecoder(conn).Decode(&request) != nil {
			return
		}
		reply := status{Policies: map[string]string{}}
		if err := s.handle(request); err != nil {
			reply.Problem = err.Error()
		}
		for name, p := range *s.policies.Load() {
			reply.Policies[name] = p.hash
		}
		_ = json.NewEncoder(conn).Encode(reply)
	})
}

func (s *Service) handle(request Request) error {
	if netns, err := os.Stat(s.config.Gateway.Netns()); err != nil || !os.SameFile(netns, s.netns) {
		return errors.New("it serves a gateway that has been removed")
	}
	switch request {
	case Reload:
		return errors.Join(s.reload(), s.repairUplink())
	case Account:
		s.reportDropped(s.allSandboxes())
	}
	return nil
}
