package apicert

import (
	"crypto/tls"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// PeerName is the server name by which one host asks another for mutual TLS. No
// DNS has it.
const PeerName = "peer.sandfleet.invalid"

// PeerClient connects as this host to the peer with a pin.
func (i *Identity) PeerClient(pin string) *tls.Config {
	return &tls.Config{
		ServerName: PeerName, MinVersion: tls.VersionTLS13, Certificates: []tls.Certificate{*i.peer},
		InsecureSkipVerify: true, // the pin takes the place of a chain
		VerifyConnection: func(state tls.ConnectionState) error {
			if Pin(state.PeerCertificates[0]) != pin {
				return errors.New("it does not have the pinned key")
			}
			return nil
		},
	}
}

// PeerServer accepts only the hosts in a list.
func (i *Identity) PeerServer(peers []spec.APIPeer) *tls.Config {
	return &tls.Config{
		MinVersion: tls.VersionTLS13, Certificates: []tls.Certificate{*i.peer},
		ClientAuth: tls.RequireAnyClientCert, SessionTicketsDisabled: true,
		VerifyConnection: func(state tls.ConnectionState) error {
			if !IsPeer(&state, peers) {
				return errors.New("the client is not a host of this pool")
			}
			return nil
		},
	}
}

// IsPeer says that the client of a connection has the key of a host in a list.
func IsPeer(state *tls.ConnectionState, peers []spec.APIPeer) bool {
	if len(state.PeerCertificates) == 0 {
		return false
	}
	pin := Pin(state.PeerCertificates[0])
	return slices.ContainsFunc(peers, func(peer spec.APIPeer) bool { return peer.Pin == pin })
}

// Renewing returns a source of server certificates, which issues a new one
// whenever the last is near its end, or the clock has gone back past its start.
func (i *Identity) Renewing(scope Scope) func(now time.Time) (*tls.Certificate, error) {
	var mu sync.Mutex
	var current *tls.Certificate
	return func(now time.Time) (*tls.Certificate, error) {
		mu.Lock()
		defer mu.Unlock()
		if current == nil || current.Leaf.NotAfter.Sub(now) < serverRenewal || now.Before(current.Leaf.NotBefore) {
			issued, err := i.Server(scope, now)
			if err != nil {
				return nil, err
			}
			current = issued
		}
		return current, nil
	}
}
