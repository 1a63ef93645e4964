//go:build linux

package uplink

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/gateway"
)

// Replies reach the gateway only if the host forwards them, but a host that
// was no router must not become one. So each interface on which we turn
// forwarding on gets a guard, a routing rule that discards whatever it would
// forward, behind one rule that lets the sandboxes' subnet through. Unlike
// nftables rules these outlast a firewall reload. Once someone else makes the
// host a router, we take the guards away and leave forwarding to them.
const (
	subnetPriority = 86
	guardPriority  = 87
	// ruleProtocol is the only one whose rules systemd-networkd does not delete.
	ruleProtocol = unix.RTPROT_KERNEL
	// formerRuleProtocol marks the rules of earlier releases, which are replaced.
	formerRuleProtocol = 115
)

// forwarding is the state of one address family.
type forwarding struct {
	sysctls
	subnets []netlink.Rule
	guards  map[string]netlink.Rule // by interface
	former  []netlink.Rule
	// ours lists the interfaces that forward because of us. Each has a file in
	// notes, so that a guard which someone deletes is not forgotten.
	ours  map[string]bool
	notes string
	// guardable says that packets for the host itself are delivered before a guard sees them.
	guardable bool
}

func (u Uplink) readForwarding(family int) (forwarding, error) {
	f := forwarding{sysctls: sysctls{family}, guards: map[string]netlink.Rule{}, ours: map[string]bool{}}
	f.notes = filepath.Join(u.Dir, strconv.Itoa(family))
	rules, err := retryDump(func() ([]netlink.Rule, error) { return netlink.RuleList(family) })
	if err != nil && !errors.Is(err, unix.EAFNOSUPPORT) {
		return f, fmt.Errorf("list routing rules: %w", err)
	}
	f.guardable = slices.ContainsFunc(rules, func(r netlink.Rule) bool { return r.Table == unix.RT_TABLE_LOCAL && r.Priority < subnetPriority })
	for _, rule := range rules {
		isGuard := rule.Priority == guardPriority
		if rule.Family != family || !isGuard && rule.Priority != subnetPriority || rule.Protocol != ruleProtocol && rule.Protocol != formerRuleProtocol {
			continue
		}
		if isGuard {
			protocol := rule.Protocol
			rule, f.ours[rule.IifName] = f.guard(rule.IifName), true
			rule.Protocol = protocol
		}
		switch {
		case rule.Protocol == formerRuleProtocol:
			f.former = append(f.former, rule)
		case isGuard:
			f.guards[rule.IifName] = rule
		default:
			f.subnets = append(f.subnets, rule)
		}
	}
	noted, _ := os.ReadDir(f.notes) // without notes, the guards are the only record
	for _, note := range noted {
		f.ours[note.Name()] = true
		if name, exists := f.currentName(note.Name()); exists {
			f.ours[name] = true
		}
	}
	return f, nil
}

// currentName finds a noted interface by the index in its note. A renamed
// interface keeps forwarding, and its guard stays with the old name.
func (f forwarding) currentName(noted string) (name string, exists bool) {
	text, _ := os.ReadFile(filepath.Join(f.notes, noted))
	index, _ := strconv.Atoi(string(text)) // no interface has the index zero
	link, err := netlink.LinkByIndex(index)
	if err != nil {
		return "", false
	}
	return link.Attrs().Name, true
}

func (f forwarding) addGuard(link string) error {
	var index []byte
	if found, err := netlink.LinkByName(link); err == nil {
		index = fmt.Append(nil, found.Attrs().Index)
	}
	// A full /run must not keep the guard away.
	_ = os.MkdirAll(f.notes, 0o755)
	_ = os.WriteFile(filepath.Join(f.notes, link), index, 0o644)
	return netlink.RuleAdd(new(f.guard(link)))
}

func (f forwarding) removeGuard(link string) error {
	if guard, guarded := f.guards[link]; guarded {
		if err := deleteRules(guard); err != nil {
			return err
		}
	}
	return os.RemoveAll(filepath.Join(f.notes, link))
}

func (f forwarding) rule(priority int) *netlink.Rule {
	rule := netlink.NewRule()
	rule.Family, rule.Priority, rule.Protocol = f.family, priority, ruleProtocol
	return rule
}

func (f forwarding) guard(link string) netlink.Rule {
	rule := f.rule(guardPriority)
	rule.IifName, rule.Type = link, unix.FR_ACT_BLACKHOLE
	return *rule
}

// isRouter reports whether someone else has turned forwarding on. We never set
// IPv4's "all", and leave IPv6's "default" off.
func (f forwarding) isRouter() bool {
	return f.forwards("all") && (f.family == unix.AF_INET || f.forwards("default") || len(f.ours) == 0)
}

func (u Uplink) surveyForwarding(addresses gateway.AddressPlan) ([]repair, error) {
	all, err := retryDump(netlink.LinkList)
	if err != nil {
		return nil, fmt.Errorf("list interfaces: %w", err)
	}
	var links []string
	for _, link := range all {
		if attrs := link.Attrs(); attrs.Flags&net.FlagLoopback == 0 && attrs.Name != gateway.UplinkName {
			links = append(links, attrs.Name)
		}
	}
	var repairs []repair
	for _, subnet := range addresses.Subnets() {
		f, err := u.readForwarding(gateway.Family(subnet))
		if err != nil {
			return nil, err
		}
		f.guardable = f.guardable && !slices.ContainsFunc(all, func(link netlink.Link) bool { return link.Type() == "vrf" })
		repairs = append(repairs, f.surveySubnet(subnet)...)
		repairs = append(repairs, f.surveyLinks(links)...)
		if len(f.former) > 0 {
			repairs = append(repairs, repair{"the host has routing rules of an earlier release", func() error { return deleteRules(f.former...) }})
		}
	}
	return repairs, nil
}

func (f forwarding) surveySubnet(subnet netip.Prefix) []repair {
	if len(f.subnets) == 1 && f.subnets[0].Dst.String() == subnet.String() {
		return nil
	}
	return []repair{{"the host has no routing rule for " + subnet.String(), func() error {
		rule := f.rule(subnetPriority)
		rule.Dst, rule.Table = gateway.IPNet(subnet), unix.RT_TABLE_MAIN
		return errors.Join(deleteRules(f.subnets...), netlink.RuleAdd(rule))
	}}}
}

func (f forwarding) surveyLinks(links []string) []repair {
	var repairs []repair
	router := f.isRouter()
	for link := range f.ours {
		if router || !f.guardable || !slices.Contains(links, link) {
			repairs = append(repairs, repair{"a routing rule for " + link + " is out of date", func() error {
				if !f.guardable {
					if err := f.turnOff(); err != nil {
						return err
					}
				}
				return f.removeGuard(link)
			}})
		}
	}
	if router {
		return repairs
	}
	if !f.guardable {
		return append(repairs, repair{"forwarding cannot be limited to the sandboxes", func() error {
			return errors.New("the host uses VRFs or has moved its rule for local addresses: set net.ipv4.ip_forward and net.ipv6.conf.all.forwarding yourself")
		}})
	}
	var unguarded error
	for _, link := range links {
		_, guarded := f.guards[link]
		// An IPv4 interface that forwards, and not because of us, is left to whoever made it so.
		if !guarded && (f.ours[link] || f.family == unix.AF_INET6 || f.is(link, "forwarding", "0")) {
			repairs = append(repairs, repair{"nothing keeps the host from routing for others on " + link, func() error {
				err := f.addGuard(link)
				unguarded = cmp.Or(unguarded, err)
				return err
			}})
		}
	}
	switches := append(links, gateway.UplinkName) //nolint:gocritic // links is not used again
	if f.family == unix.AF_INET6 {
		switches = []string{"all"}
	}
	for _, link := range switches {
		if f.is(link, "forwarding", "0") && len(links) > 0 {
			repairs = append(repairs, repair{f.path(link, "forwarding") + " is off", func() error {
				if unguarded != nil {
					return errors.New("it stays off while an interface has no routing rule")
				}
				return f.setForwarding(link, "1")
			}})
		}
	}
	return repairs
}

// turnOff ends the forwarding that we turned on, unless someone else has made the host a router.
func (f forwarding) turnOff() error {
	if f.isRouter() {
		return nil
	}
	switches := slices.Collect(maps.Keys(f.ours))
	if f.family == unix.AF_INET6 && len(switches) > 0 {
		switches = []string{"all"}
	}
	for _, link := range switches {
		if err := f.setForwarding(link, "0"); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

func (u Uplink) stopForwarding() error {
	for _, family := range []int{unix.AF_INET, unix.AF_INET6} {
		f, err := u.readForwarding(family)
		if err != nil {
			return err
		}
		if err := f.turnOff(); err != nil {
			return err
		}
		if err := deleteRules(slices.AppendSeq(slices.Concat(f.subnets, f.former), maps.Values(f.guards))...); err != nil {
			return err
		}
	}
	return os.RemoveAll(u.Dir)
}

func deleteRules(rules ...netlink.Rule) error {
	for _, rule := range rules {
		if err := netlink.RuleDel(&rule); err != nil && !errors.Is(err, unix.ENOENT) {
			return fmt.Errorf("delete a routing rule: %w", err)
		}
	}
	return nil
}
