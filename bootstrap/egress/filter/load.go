//go:build linux

package filter

import (
	"crypto/rand"
	"fmt"
	"strings"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/gateway"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/nft"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/policy"
)

// Each policy has a chain under each of these maps, named MAP/POLICY, which
// leads into its current version: the chains and sets named rules/POLICY/VERSION/...
const (
	policies = "policies"
	diverts  = "diverts"
	watches  = "watches"
	versions = "rules/"
)

// inlineRanges is how many port ranges are cheaper as rules than as a set.
const inlineRanges = 6

func dispatchMap(name string) *nftables.Set {
	return &nftables.Set{Table: table, Name: name, KeyType: nftables.TypeDevGroup, IsMap: true, DataType: nftables.TypeVerdict}
}

// Load puts a policy in force. The new version is built beside the old, and a
// last small transaction switches to it, so no packet sees a mixture.
func (f *Filter) Load(name string, p *policy.Policy) error {
	flat, err := p.Table()
	if err != nil {
		return err
	}
	version := versions + name + "/" + rand.Text()[:8] + "/"
	if err := f.build(version, flat); err != nil {
		return err
	}
	var divert []nft.Rule
	if !p.Audits() {
		// Traffic that a CIDR allows stays in the kernel. In audit mode it goes to the proxy, which logs the names.
		divert = append(divert, nft.Jump(version+"open"))
	}
	divert = append(divert, f.portRules(nft.TCP, flat.Named, version+"named", nft.Goto(holdChain))...)
	watch := append([]nft.Rule{nft.All(local, nft.Return)}, f.portRules(nft.TCP, flat.Watched, version+"watched", nft.Goto(holdChain))...)
	for dispatch, rules := range map[string][]nft.Rule{policies: {nft.Goto(version + "open")}, diverts: divert, watches: watch} {
		chain := f.conn.AddChain(&nftables.Chain{Table: table, Name: dispatch + "/" + name})
		f.conn.FlushChain(chain)
		f.conn.Append(chain, rules...)
		f.conn.Add(dispatchMap(dispatch), nftables.SetElement{
			Key:         nft.Native(gateway.Group(name)),
			VerdictData: &expr.Verdict{Kind: expr.VerdictJump, Chain: chain.Name},
		})
	}
	if err := f.conn.Commit(); err != nil {
		return err
	}
	return f.discard(name, version)
}

// build adds a chain "open" that accepts what the table opens, and returns otherwise.
func (f *Filter) build(version string, flat policy.Table) error {
	class := func(i int) string { return fmt.Sprintf("%sclass%d", version, i) }
	for i, services := range flat.Classes {
		f.conn.Chain(table, class(i), f.classRules(class(i), services)...)
		// The kernel looks through a whole transaction for each object added to it.
		if i%512 == 511 {
			if err := f.conn.Commit(); err != nil {
				return err
			}
		}
	}
	for _, family := range nft.Families {
		for name, spans := range map[string][]policy.Span{"spans": flat.Spans, "host_spans": flat.HostSpans} {
			var elements []nftables.SetElement
			for _, span := range spans {
				if nft.FamilyOf(span.First) == family {
					verdict := &expr.Verdict{Kind: expr.VerdictGoto, Chain: class(span.Class)}
					elements = append(elements, nft.Interval(span.First.AsSlice(), span.Last.AsSlice(), verdict)...)
				}
			}
			f.conn.Set(&nftables.Set{
				Table: table, Name: version + name + family.Suffix,
				KeyType: family.Type, Interval: true, IsMap: true, DataType: nftables.TypeVerdict,
			}, elements...)
		}
	}
	var rules []nft.Rule
	judge := func(address nft.Rule, as nft.Family) {
		own := address.In(hostSet(as).Name)
		rules = append(rules,
			own.Dispatch(version+"host_spans"+as.Suffix),
			nft.All(own, nft.Return),
			address.Dispatch(version+"spans"+as.Suffix),
			nft.All(address, nft.Return))
	}
	eachDestination(judge)
	f.conn.Chain(table, version+"open", rules...)
	return f.conn.Commit()
}

// eachDestination visits the ways to load the address that a packet is judged
// by. The first that matches a packet is the right one.
func eachDestination(visit func(address nft.Rule, as nft.Family)) {
	visit(nft.IPv4.Destination(), nft.IPv4)
	for _, embedded := range embeddedDestinations() {
		visit(embedded, nft.IPv4)
	}
	visit(nft.IPv6.Destination(), nft.IPv6)
}

// embeddedDestinations each match one way to embed an IPv4 address, and load that address.
func embeddedDestinations() []nft.Rule {
	var rules []nft.Rule
	for _, e := range policy.Embeddings {
		prefix := e.Prefix.Addr().AsSlice()[:e.Offset]
		rules = append(rules, nft.All(nft.IPv6.Match(),
			nft.IPv6.DestinationBytes(0, uint32(e.Offset)).Is(prefix),
			nft.IPv6.DestinationBytes(uint32(e.Offset), 4)))
	}
	return rules
}

func (f *Filter) classRules(name string, services policy.Services) []nft.Rule {
	rules := append(
		f.portRules(nft.TCP, services[policy.TCP], name+"/tcp", nft.Accept),
		f.portRules(nft.UDP, services[policy.UDP], name+"/udp", nft.Accept)...)
	if len(services[policy.ICMP]) > 0 {
		rules = append(rules,
			nft.All(nft.ICMP4, nft.ICMPType.Is([]byte{echoRequest4}), nft.Accept),
			nft.All(nft.ICMP6, nft.ICMPType.Is([]byte{echoRequest6}), nft.Accept))
	}
	return rules
}

// portRules returns rules that act on the given ports, and queues the set that they may need.
func (f *Filter) portRules(protocol nft.Rule, ports policy.Ports, set string, action nft.Rule) []nft.Rule {
	var rules []nft.Rule
	var elements []nftables.SetElement
	for _, r := range ports {
		if len(ports) <= inlineRanges {
			rules = append(rules, nft.All(protocol, nft.DestinationPort.Within(nft.Port(r.First), nft.Port(r.Last)), action))
		} else {
			elements = append(elements, nft.Interval(nft.Port(r.First), nft.Port(r.Last), nil)...)
		}
	}
	if elements == nil {
		return rules
	}
	f.conn.Set(&nftables.Set{Table: table, Name: set, KeyType: nftables.TypeInetService, Interval: true}, elements...)
	return []nft.Rule{nft.All(protocol, nft.DestinationPort.In(set), action)}
}

// Unload removes a policy that was loaded. Its sandboxes are then refused everything.
func (f *Filter) Unload(name string) error {
	for _, dispatch := range []string{policies, diverts, watches} {
		f.conn.Delete(dispatchMap(dispatch), nftables.SetElement{Key: nft.Native(gateway.Group(name))})
		f.conn.DelChain(&nftables.Chain{Table: table, Name: dispatch + "/" + name})
	}
	if err := f.conn.Commit(); err != nil {
		return err
	}
	return f.discard(name, "")
}

// discard deletes every version of a policy but one.
func (f *Filter) discard(name, keep string) error {
	stale := func(object string) bool {
		return strings.HasPrefix(object, versions+name+"/") && (keep == "" || !strings.HasPrefix(object, keep))
	}
	chains, err := f.conn.List(unix.NFT_MSG_GETCHAIN, table.Family)
	if err != nil {
		return err
	}
	sets, err := f.conn.List(unix.NFT_MSG_GETSET, table.Family, table.Name)
	if err != nil {
		return err
	}
	var staleChains []*nftables.Chain
	for _, chain := range chains {
		if name := chain.Text(unix.NFTA_CHAIN_NAME); stale(name) {
			staleChains = append(staleChains, &nftables.Chain{Table: table, Name: name})
		}
	}
	// Rules refer to sets, and maps to chains, so they are deleted in this order.
	for _, chain := range staleChains {
		f.conn.FlushChain(chain)
	}
	for _, set := range sets {
		if name := set.Text(unix.NFTA_SET_NAME); stale(name) {
			f.conn.DelSet(&nftables.Set{Table: table, Name: name})
		}
	}
	for _, chain := range staleChains {
		f.conn.DelChain(chain)
	}
	return f.conn.Commit()
}
