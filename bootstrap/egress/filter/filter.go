//go:build linux

// Package filter is the gateway's nftables ruleset.
//
// Every packet from a sandbox is judged, not only a flow's first, so a changed
// policy binds open connections at once. The link's interface group picks the
// policy; a group without one is refused.
package filter

import (
	"net/netip"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/gateway"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/nft"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/tunnel"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/netns"
)

// Revision rises with every change to the rules that this package writes, so
// that an upgraded agent replaces them.
const Revision = 2

// Where the service listens in the gateway.
const (
	ResolverPort = 53
	ProxyPort    = 15001
)

// Caps for each sandbox. Rates are per second.
const (
	MaxConnections = 1024
	// ConnectionRate also bounds the sandbox's share of the host's conntrack table.
	ConnectionRate  = 300
	ConnectionBurst = 1200
	// LookupRate is enforced by the resolver. The kernel drops what is far above
	// it, so that one sandbox cannot fill the socket that all share.
	LookupRate  = 100
	LookupBurst = 400
	// LogRate applies to allowed and refused events apart, so neither hides the other.
	LogRate  = 25
	LogBurst = 250
)

var table = &nftables.Table{Family: nftables.TableFamilyINet, Name: "sandfleet"}

// Filter changes the ruleset of the namespace in which it was opened. It is
// for one goroutine at a time.
type Filter struct{ conn *nft.Conn }

// Open connects to the gateway's namespace.
func Open(g gateway.Gateway) (*Filter, error) {
	f := &Filter{}
	err := netns.Enter(g.Netns(), func() (err error) {
		f.conn, err = nft.Open()
		return err
	})
	return f, err
}

// Close leaves the rules in force.
func (f *Filter) Close() { f.conn.Close() }

// Reset replaces everything in the namespace with the rules that all policies
// share. With no policy loaded they let nothing through. Until Loaded is called
// they drop packets instead of refusing them, so that open connections only stall.
func (f *Filter) Reset(addresses gateway.AddressPlan, host []netip.Prefix) error {
	c := f.conn
	c.FlushRuleset()
	c.AddTable(table)
	for _, family := range nft.Families {
		c.Set(hostSet(family), family.Intervals(host)...)
		c.Set(grantSet(family))
		c.Set(openSet(family))
	}
	c.Set(dispatchMap(policies))
	c.Set(dispatchMap(diverts))
	c.Set(dispatchMap(watches))
	for _, name := range []string{"discovery", "lookups", "holds", "openings", "logged_allowed", "logged_refused", unloggedAllowed, unloggedRefused} {
		c.Set(meter(name))
	}
	c.Set(&nftables.Set{Table: table, Name: "connections", KeyType: nftables.TypeIFIndex, Dynamic: true})
	f.addVerdicts()
	f.addScreen()
	f.addDivert()
	f.addNarrowing()
	f.addForward(addresses)
	f.addInput()
	if err := c.Commit(); err != nil {
		return err
	}
	f.addQueue()
	return nil
}

// Loaded ends the state in which Reset leaves the filter.
func (f *Filter) Loaded() error {
	f.conn.FlushChain(&nftables.Chain{Table: table, Name: loadingChain})
	return f.conn.Commit()
}

const loadingChain = "loading"

var (
	fromOutside = nft.InGroup.Is(nft.Native(0))
	policyGroup = nft.InGroup.Masked(nft.Native(^uint32(gateway.NarrowedBit)))
	// local leaves out broadcast and multicast, which also reach our sockets.
	local      = nft.Rule{&expr.Fib{Register: 1, ResultADDRTYPE: true, FlagDADDR: true}}.Is(nft.Native(unix.RTN_LOCAL))
	toResolver = nft.DestinationPort.Is(nft.Port(ResolverPort))
)

// addVerdicts adds the chains that log a packet and refuse it, and the one that applies the caps.
func (f *Filter) addVerdicts() {
	f.conn.Chain(table, "deny", nft.Reset, nft.Unreachable)
	for chain, end := range map[Cause]nft.Rule{Refused: nft.Goto("deny"), Capped: nft.Goto("deny"), Forged: nft.Drop} {
		f.conn.Chain(table, string(chain),
			nft.All(perSandbox("logged_refused", limit(LogRate, LogBurst, false)), logAs(chain), end),
			perSandbox(unloggedRefused, &expr.Counter{}),
			end)
	}
	count := nft.All(nft.InIndex, nft.Rule{&expr.Dynset{
		SrcRegKey: 1, SetName: "connections", Operation: unix.NFT_DYNSET_OP_ADD,
		Exprs: []expr.Any{&expr.Connlimit{Count: MaxConnections, Flags: expr.NFT_CONNLIMIT_F_INV}},
	}})
	f.conn.Chain(table, "admit",
		nft.All(perSandbox("openings", limit(ConnectionRate, ConnectionBurst, true)), nft.Goto(string(Capped))),
		nft.All(count, nft.Goto(string(Capped))))
}

// addScreen drops forged packets before conntrack sees them, and marks the rest as routable.
func (f *Filter) addScreen() {
	const firstRouterMessage, lastRouterMessage = 130, 143
	reversePath := nft.Rule{&expr.Fib{Register: 1, ResultOIF: true, FlagSADDR: true, FlagIIF: true}}
	mark := nft.SetMark(gateway.ScreenedMark)
	untracked := nft.Rule{&expr.Notrack{}}
	f.conn.Append(f.hook("screen", nftables.ChainHookPrerouting, nftables.ChainPriorityRaw, nftables.ChainPolicyAccept),
		nft.All(fromOutside, nft.Accept),
		// A reset whose TTL ran out here would end the connection in our conntrack and
		// its cap, but leave it in the host's.
		nft.All(nft.IPv4.LastHop(), nft.TCP, nft.Drop),
		nft.All(nft.IPv6.LastHop(), nft.TCP, nft.Drop),
		// Bulk traffic is spared the rules below.
		nft.All(nft.TCP, reversePath.IsNot(nft.Native(0)), mark, nft.Accept),
		// All namespaces share the neighbour table's size limit, so a sandbox must not fill it.
		nft.All(nft.Discovery, perSandbox("discovery", limit(5, 20, true)), nft.Drop),
		nft.All(nft.Discovery, nft.Accept),
		nft.All(nft.ICMP6, nft.ICMPType.Within([]byte{firstRouterMessage}, []byte{lastRouterMessage}), nft.Drop),
		nft.All(reversePath.Is(nft.Native(0)), nft.Goto(string(Forged))),
		mark,
		nft.All(nft.UDP, toResolver, local, perSandbox("lookups", limit(2*LookupRate, 2*LookupBurst, true)), perSandbox(unloggedRefused, &expr.Counter{}), nft.Drop),
		nft.All(nft.UDP, toResolver, local, untracked))
	f.conn.Append(f.hook("answer", nftables.ChainHookOutput, nftables.ChainPriorityRaw, nftables.ChainPolicyAccept),
		nft.All(nft.UDP, nft.SourcePort.Is(nft.Port(ResolverPort)), untracked))
}

// addDivert sends connections to granted addresses to the proxy, if their name
// can matter. It always can for a narrowed link, and for a placeholder.
func (f *Filter) addDivert() {
	f.conn.Chain(table, holdChain,
		nft.SetMark(uint32(Connected)),
		// The chain "admit" refuses a flood, which need not reach the service.
		nft.All(perSandbox("holds", limit(2*ConnectionRate, 2*ConnectionBurst, true)), nft.Accept))
	f.conn.Chain(table, "granted",
		nft.All(narrowed, nft.Goto(holdChain)),
		nft.All(nft.IPv4.Destination().Under(tunnel.Placeholders), nft.Goto(holdChain)),
		nft.InGroup.Dispatch(diverts))
	choose := f.hook("choose", nftables.ChainHookPrerouting, nftables.ChainPriorityMangle, nftables.ChainPolicyAccept)
	for _, family := range nft.Families {
		f.conn.Append(choose, nft.All(nft.First, nft.TCP, family.Destination().AfterInIndex().In(grantSet(family).Name), nft.Goto("granted")))
	}
	// On a policy's watched ports the name can matter at any address.
	f.conn.Append(choose, nft.All(nft.First, nft.TCP, policyGroup.Dispatch(watches)))
	divert := f.conn.AddChain(&nftables.Chain{
		Table: table, Name: "divert", Type: nftables.ChainTypeNAT,
		Hooknum: nftables.ChainHookPrerouting, Priority: nftables.ChainPriorityNATDest,
	})
	f.conn.Append(divert, nft.All(nft.TCP, nft.Mark.Masked(nft.Native(uint32(Connected))).IsNot(nft.Native(0)),
		nft.Rule{&expr.Immediate{Register: 1, Data: nft.Port(ProxyPort)}, &expr.Redir{RegisterProtoMin: 1}}))
}

func (f *Filter) addForward(addresses gateway.AddressPlan) {
	refuse := nft.Goto(string(Refused))
	// No policy can open the sandboxes' own subnet, so only a flow's first packet is checked for it.
	var inward []nft.Rule
	for _, subnet := range addresses.Subnets() {
		inward = append(inward, nft.All(nft.FamilyOf(subnet.Addr()).Destination().Under(subnet), refuse))
	}
	for _, embedded := range embeddedDestinations() {
		inward = append(inward, nft.All(embedded.Under(addresses.Subnet), refuse))
	}
	f.conn.Chain(table, "inward", inward...)
	f.conn.Chain(table, loadingChain, nft.Drop)
	f.conn.Append(f.hook("forward", nftables.ChainHookForward, nftables.ChainPriorityFilter, nftables.ChainPolicyDrop),
		nft.All(fromOutside, nft.Established, nft.Accept),
		nft.All(fromOutside, nft.Drop),
		nft.All(nft.OutGroup.IsNot(nft.Native(0)), refuse),
		nft.All(nft.Invalid, nft.Drop),
		nft.All(nft.First, nft.Jump("inward")),
		nft.All(narrowed, nft.Jump("narrowed")),
		policyGroup.Dispatch(policies),
		nft.Jump(loadingChain),
		refuse)

	// Caps come after the policy, so that refused attempts do not use them up.
	f.conn.Chain(table, string(Passed),
		nft.Jump("admit"),
		nft.All(perSandbox("logged_allowed", limit(LogRate, LogBurst, false)), logAs(Passed), nft.Accept),
		perSandbox(unloggedAllowed, &expr.Counter{}))
	f.conn.Append(f.hook("forwarded", nftables.ChainHookForward, nftables.ChainPriorityRef(10), nftables.ChainPolicyAccept),
		nft.All(nft.First, nft.Goto(string(Passed))))
}

func (f *Filter) addInput() {
	f.conn.Chain(table, "serve", append(refuseHeld(), nft.All(nft.First, nft.Jump("admit")), nft.Accept)...)
	f.conn.Append(f.hook("input", nftables.ChainHookInput, nftables.ChainPriorityFilter, nftables.ChainPolicyDrop),
		nft.All(nft.Discovery, nft.Accept),
		nft.All(fromOutside, nft.Drop),
		nft.All(nft.UDP, toResolver, local, nft.Accept),
		nft.All(nft.Established, nft.Accept),
		nft.All(nft.Invalid, nft.Drop),
		nft.All(nft.TCP, nft.Redirected, nft.Goto("serve")),
		nft.All(nft.TCP, toResolver, nft.Goto("serve")),
		nft.Goto(string(Refused)))
}

func (f *Filter) hook(name string, hook *nftables.ChainHook, priority *nftables.ChainPriority, policy nftables.ChainPolicy) *nftables.Chain {
	return f.conn.AddChain(&nftables.Chain{
		Table: table, Name: name, Type: nftables.ChainTypeFilter, Hooknum: hook, Priority: priority, Policy: &policy,
	})
}

// meter is a set that keeps a piece of state for each link that is active.
func meter(name string) *nftables.Set {
	return &nftables.Set{Table: table, Name: name, KeyType: nftables.TypeIFIndex, Dynamic: true, HasTimeout: true, Timeout: time.Minute}
}

func perSandbox(meter string, state expr.Any) nft.Rule {
	return nft.All(nft.InIndex, nft.Rule{&expr.Dynset{SrcRegKey: 1, SetName: meter, Operation: unix.NFT_DYNSET_OP_UPDATE, Exprs: []expr.Any{state}}})
}

func limit(perSecond uint64, burst uint32, over bool) *expr.Limit {
	return &expr.Limit{Type: expr.LimitTypePkts, Rate: perSecond, Unit: expr.LimitTimeSecond, Burst: burst, Over: over}
}
