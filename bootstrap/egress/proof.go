//go:build linux

package egress

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/sys/unix"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/filter"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/service"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/netns"
)

const proofTimeout = 20 * time.Second

// prove puts a throwaway namespace under the policy. From there the resolver
// must know the namespace, and the filter must refuse a port of the gateway
// on which our proxy is listening. Nothing leaves the gateway.
func prove(ctx context.Context, name string) (err error) {
	ctx, cancel := context.WithTimeout(ctx, proofTimeout)
	defer cancel()
	clean := func() error { return errors.Join(Detach(ctx, service.ProofID), netns.Delete(proofNetns())) }
	if err := clean(); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, clean()) }()
	if err := netns.Create(proofNetns()); err != nil {
		return err
	}
	link, err := Attach(ctx, Attachment{ID: service.ProofID, Policy: name, Netns: proofNetns()})
	if err != nil {
		return err
	}
	return netns.Enter(proofNetns(), func() error {
		// The DNS root is not a host name, so no policy sends this question upstream.
		client := dns.Client{Net: "tcp", Timeout: proofTimeout}
		reply, _, err := client.ExchangeContext(ctx, new(dns.Msg).SetQuestion(".", dns.TypeA), ProbeAddress(link).String())
		if err != nil {
			return fmt.Errorf("ask the resolver: %w", err)
		}
		if reply.Rcode != dns.RcodeNameError {
			return fmt.Errorf("the resolver answered %s", dns.RcodeToString[reply.Rcode])
		}
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", netip.AddrPortFrom(link.Resolver, filter.ProxyPort).String())
		if err == nil {
			_ = conn.Close()
			return errors.New("the filter let a forbidden connection through")
		}
		if !errors.Is(err, unix.ECONNREFUSED) {
			return fmt.Errorf("the filter did not refuse a forbidden connection: %w", err)
		}
		return nil
	})
}
