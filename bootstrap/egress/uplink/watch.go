//go:build linux

package uplink

import (
	"context"
	"errors"
	"fmt"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// Watch signals whenever the host's firewall, interfaces, routes or forwarding
// settings change, until the context ends. Changes are coalesced while a signal is pending.
func Watch(ctx context.Context) (<-chan struct{}, error) {
	changes := make(chan struct{}, 1)
	for protocol, groups := range map[int][]uint32{
		unix.NETLINK_NETFILTER: {unix.NFNLGRP_NFTABLES},
		unix.NETLINK_ROUTE: {
			unix.RTNLGRP_LINK, unix.RTNLGRP_IPV4_ROUTE, unix.RTNLGRP_IPV6_ROUTE,
			unix.RTNLGRP_IPV4_RULE, unix.RTNLGRP_IPV6_RULE, unix.RTNLGRP_IPV4_NETCONF, unix.RTNLGRP_IPV6_NETCONF,
		},
	} {
		socket, err := netlink.Dial(protocol, nil)
		if err != nil {
			return nil, fmt.Errorf("watch the host's network: %w", err)
		}
		context.AfterFunc(ctx, func() { _ = socket.Close() })
		for _, group := range groups {
			if err := socket.JoinGroup(group); err != nil {
				return nil, fmt.Errorf("watch the host's network: %w", err)
			}
		}
		go func() {
			for {
				if _, err := socket.Receive(); err != nil && !errors.Is(err, unix.ENOBUFS) {
					return
				}
				select {
				case changes <- struct{}{}:
				default:
				}
			}
		}()
	}
	return changes, nil
}
