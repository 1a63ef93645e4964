//go:build linux

// Package uplink is the host's side of the gateway's way out: forwarding, NAT
// and accept rules in other firewalls. None of it is needed to keep a
// sandbox in, so losing it only stops traffic until Ensure runs again.
//
// Everything acts on the current network namespace.
package uplink

import (
	"errors"
	"fmt"
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/gateway"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/nft"
)

// Uplink keeps its notes in Dir, on a filesystem that a reboot empties. All its
// other state is read back from the kernel.
type Uplink struct{ Dir string }

// A repair is one way in which the host differs from what the uplink needs.
type repair struct {
	problem string
	apply   func() error
}

func (u Uplink) survey(conn *nft.Conn, addresses gateway.AddressPlan, host []netip.Prefix) ([]repair, error) {
	var repairs []repair
	for _, part := range []func() ([]repair, error){
		func() ([]repair, error) { return surveyTable(conn, addresses, host) },
		func() ([]repair, error) { return surveyFirewalls(conn) },
		func() ([]repair, error) { return u.surveyForwarding(addresses) },
	} {
		more, err := part()
		if err != nil {
			return nil, err
		}
		repairs = append(repairs, more...)
	}
	return repairs, nil
}

// Ensure repairs whatever is missing. host is what the filter takes for the
// host's own addresses. It needs only CAP_NET_ADMIN, and must not run twice at once.
func (u Uplink) Ensure(addresses gateway.AddressPlan, host []netip.Prefix) error {
	conn, err := nft.Open()
	if err != nil {
		return err
	}
	defer conn.Close()
	repairs, err := u.survey(conn, addresses, host)
	for _, r := range repairs {
		if failure := r.apply(); failure != nil {
			err = errors.Join(err, fmt.Errorf("%s: %w", r.problem, failure))
		}
	}
	return err
}

// Differences says what Ensure would repair.
func (u Uplink) Differences(addresses gateway.AddressPlan, host []netip.Prefix) []string {
	conn, err := nft.Open()
	if err != nil {
		return []string{err.Error()}
	}
	defer conn.Close()
	repairs, err := u.survey(conn, addresses, host)
	if err != nil {
		return []string{err.Error()}
	}
	var problems []string
	for _, r := range repairs {
		problems = append(problems, r.problem)
	}
	return problems
}

// Remove undoes Ensure.
func (u Uplink) Remove() error {
	if err := u.stopForwarding(); err != nil {
		return err
	}
	conn, err := nft.Open()
	if err == nil {
		defer conn.Close()
		_, err = conn.List(unix.NFT_MSG_GETTABLE, table.Family)
	}
	if errors.Is(err, unix.EPROTONOSUPPORT) || errors.Is(err, unix.EINVAL) || errors.Is(err, unix.EOPNOTSUPP) {
		return nil // a kernel without nftables holds no rules of ours
	} else if err != nil {
		return err
	}
	return errors.Join(removeAcceptRules(conn), removeTable(conn))
}
