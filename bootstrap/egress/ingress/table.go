//go:build linux

package ingress

import (
	"errors"
	"io/fs"
	"net/netip"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/nft"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/netns"
)

var table = &nftables.Table{Family: nftables.TableFamilyINet, Name: "sandfleet"}

func sourceSet(family nft.Family) *nftables.Set {
	return &nftables.Set{Table: table, Name: "sources" + family.Suffix, KeyType: family.Type, Interval: true}
}

// loadTable filters the current namespace, whose addresses are pod.
func loadTable(pod []netip.Addr, sources []netip.Prefix) error {
	conn, err := nft.Open()
	if err != nil {
		return err
	}
	defer conn.Close()
	conn.AddTable(table)
	chain := func(name string, kind nftables.ChainType, hook *nftables.ChainHook, priority *nftables.ChainPriority, otherwise nftables.ChainPolicy) *nftables.Chain {
		return conn.AddChain(&nftables.Chain{Table: table, Name: name, Type: kind, Hooknum: hook, Priority: priority, Policy: &otherwise})
	}
	var (
		admit   = chain("admit", nftables.ChainTypeFilter, nftables.ChainHookPrerouting, nftables.ChainPriorityFilter, nftables.ChainPolicyAccept)
		forward = chain("forward", nftables.ChainTypeFilter, nftables.ChainHookForward, nftables.ChainPriorityFilter, nftables.ChainPolicyDrop)
		input   = chain("input", nftables.ChainTypeFilter, nftables.ChainHookInput, nftables.ChainPriorityFilter, nftables.ChainPolicyDrop)
		output  = chain("output", nftables.ChainTypeNAT, nftables.ChainHookOutput, nftables.ChainPriorityNATDest, nftables.ChainPolicyAccept)
		hide    = chain("hide", nftables.ChainTypeNAT, nftables.ChainHookPostrouting, nftables.ChainPriorityNATSource, nftables.ChainPolicyAccept)

		fromSandbox, toSandbox = nft.InName.Is(nft.Name(linkName)), nft.OutName.Is(nft.Name(linkName))
	)
	for _, family := range nft.Families {
		conn.Set(sourceSet(family), family.Intervals(sources)...)
		// Nothing lets the sandbox start a flow, so these are all replies.
		conn.Append(forward, nft.All(fromSandbox, nft.Established, family.Destination().In(sourceSet(family).Name), nft.Accept))
	}
	conn.Append(admit, nft.All(fromSandbox, nft.Accept), nft.All(nft.Discovery, nft.Accept))
	for _, addr := range pod {
		family := nft.FamilyOf(addr)
		toPod := family.Destination().Is(addr.AsSlice())
		conn.Append(admit, nft.All(toPod, family.Source().In(sourceSet(family).Name), nft.SetMark(admitted)))
		// Any router on the way may say that a reply was too big.
		conn.Append(admit, nft.All(toPod, nft.Related, nft.SetMark(admitted)))
	}
	conn.Append(forward, nft.All(toSandbox, nft.Mark.Is(nft.Native(admitted)), nft.Accept))
	conn.Append(input, nft.All(fromSandbox, nft.Established, nft.Accept), nft.All(fromSandbox, nft.Drop), nft.All(nft.Discovery, nft.Accept))

	// For `kubectl port-forward`, containerd connects to localhost in this namespace.
	conn.Append(output, nft.All(nft.IPv4.Destination().Is([]byte{127, 0, 0, 1}), nft.TCP, nft.Translate(expr.NATTypeDestNAT, sandboxEnd().ipv4.Addr())))
	// The sandbox routes every other address to the egress gateway.
	for _, router := range routerEnd().addresses(pod) {
		conn.Append(hide, nft.All(toSandbox, nft.FamilyOf(router.Addr()).Match(), nft.Translate(expr.NATTypeSourceNAT, router.Addr())))
	}
	return conn.Commit()
}

// Admit replaces the sources that Open was given, and so cuts the connections of
// those that have gone. It does nothing for a pod that is not open.
func Admit(podNetns string, sources []netip.Prefix) error {
	sources, err := withNode(sources)
	if err != nil || !netns.Exists(podNetns) {
		return err
	}
	err = netns.Enter(podNetns, func() error {
		conn, err := nft.Open()
		if err != nil {
			return err
		}
		defer conn.Close()
		for _, family := range nft.Families {
			conn.FlushSet(sourceSet(family))
			conn.Add(sourceSet(family), family.Intervals(sources)...)
		}
		return conn.Commit()
	})
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
