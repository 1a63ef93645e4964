//go:build linux

package gateway

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// ScreenedMark is what the filter puts on a sandbox's packets. The gateway
// routes none without it, so losing the filter closes it rather than opens it.
const ScreenedMark = 1

// startRouting sets the current namespace up as a router.
func startRouting(addresses AddressPlan) error {
	for _, subnet := range addresses.Subnets() {
		if err := requireMark(Family(subnet)); err != nil {
			return fmt.Errorf("add routing rules: %w", err)
		}
	}
	for _, s := range [][2]string{
		{"ipv4/ip_forward", "1"},
		{"ipv6/conf/all/forwarding", "1"},
		{"ipv6/conf/default/accept_dad", "0"},
		// The filter checks reverse paths. The kernel's own check knows nothing of the mark.
		{"ipv4/conf/all/rp_filter", "0"},
		{"ipv4/conf/default/rp_filter", "0"},
		// Forged ARP requests must not fill the neighbour table, which the host shares.
		{"ipv4/conf/all/arp_ignore", "2"},
		// A refusal that is rate-limited away looks like a hang.
		{"ipv4/icmp_ratemask", "0"},
		{"ipv6/icmp/ratemask", "\n"},
		// Finished connections need not hold conntrack entries for minutes.
		{"netfilter/nf_conntrack_tcp_timeout_time_wait", "5"},
	} {
		// A setting that this kernel lacks belongs to a feature that it lacks too.
		err := os.WriteFile("/proc/sys/net/"+s[0], []byte(s[1]), 0o644)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: 1}})
}

func requireMark(family int) error {
	for i, configure := range []func(*netlink.Rule){
		func(r *netlink.Rule) { r.Table, r.Mark = unix.RT_TABLE_MAIN, ScreenedMark },
		func(r *netlink.Rule) { r.Table, r.IifName = unix.RT_TABLE_MAIN, UplinkName },
		func(r *netlink.Rule) { r.Table, r.IifName = unix.RT_TABLE_MAIN, "lo" },
		func(r *netlink.Rule) { r.Type = unix.FR_ACT_PROHIBIT },
	} {
		rule := netlink.NewRule()
		rule.Family, rule.Priority = family, i+1
		configure(rule)
		if err := netlink.RuleAdd(rule); err != nil {
			return err
		}
	}
	return nil
}
