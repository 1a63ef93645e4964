//go:build linux

package uplink

import (
	"bytes"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/google/nftables/userdata"
	"golang.org/x/sys/unix"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/gateway"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/nft"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

var (
	table = &nftables.Table{Family: nftables.TableFamilyINet, Name: "sandfleet"}

	fromGateway = nft.InName.Is(nft.Name(gateway.UplinkName))
	toGateway   = nft.OutName.Is(nft.Name(gateway.UplinkName))
)

func comment(text string) []byte { return userdata.AppendString(nil, userdata.TypeComment, text) }

func tableRules(addresses gateway.AddressPlan) []*nftables.Rule {
	chain := func(name string, kind nftables.ChainType, hook *nftables.ChainHook, priority *nftables.ChainPriority) *nftables.Chain {
		return &nftables.Chain{Table: table, Name: name, Type: kind, Hooknum: hook, Priority: priority}
	}
	input := chain("input", nftables.ChainTypeFilter, nftables.ChainHookInput, nftables.ChainPriorityFilter)
	nat := chain("postrouting", nftables.ChainTypeNAT, nftables.ChainHookPostrouting, nftables.ChainPriorityNATSource)
	clamp := chain("clamp", nftables.ChainTypeFilter, nftables.ChainHookPostrouting, nftables.ChainPriorityMangle)
	var rules []*nftables.Rule
	add := func(chain *nftables.Chain, parts ...nft.Rule) {
		rules = append(rules, &nftables.Rule{Table: table, Chain: chain, Exprs: nft.All(parts...)})
	}
	// The filter takes an address that the host gained while the service was down
	// for a public one. So the host accepts only addresses that the filter knows as its own.
	add(input, fromGateway, nft.Discovery, nft.Accept)
	add(input, fromGateway, nft.Established, nft.Accept)
	for _, family := range nft.Families {
		add(input, fromGateway, family.Destination().In("host"+family.Suffix), nft.Accept)
	}
	add(input, fromGateway, nft.Reset)
	add(input, fromGateway, nft.Unreachable)
	for _, subnet := range addresses.Subnets() {
		add(nat, nft.FamilyOf(subnet.Addr()).Source().Under(subnet), nft.OutName.IsNot(nft.Name(gateway.UplinkName)), nft.Rule{&expr.Masq{}})
	}
	// A sandbox's link may take larger packets than the host's. Its TCP must offer
	// the size that the host's would, because many networks drop "too big" errors.
	add(clamp, fromGateway, nft.ClampSegmentSize)
	add(clamp, toGateway, nft.ClampSegmentSize)
	return rules
}

// surveyTable recognises current rules by their comment, a hash of the addresses that they were made for.
func surveyTable(conn *nft.Conn, addresses gateway.AddressPlan, host []netip.Prefix) ([]repair, error) {
	rules, stamp := tableRules(addresses), comment(spec.Hash([]any{addresses, host}))
	have, err := conn.List(unix.NFT_MSG_GETRULE, table.Family, table.Name)
	foreign := func(rule nft.Object) bool { return !bytes.Equal(rule.Attributes[unix.NFTA_RULE_USERDATA], stamp) }
	if err != nil || len(have) == len(rules) && !slices.ContainsFunc(have, foreign) {
		return nil, err
	}
	return []repair{{"the host's nftables table inet sandfleet is missing or has changed", func() error {
		conn.DelTable(conn.AddTable(table))
		conn.AddTable(table)
		for _, family := range nft.Families {
			conn.Set(&nftables.Set{Table: table, Name: "host" + family.Suffix, KeyType: family.Type, Interval: true}, family.Intervals(host)...)
		}
		for i, rule := range rules {
			if i == 0 || rule.Chain != rules[i-1].Chain {
				conn.AddChain(rule.Chain)
			}
			rule.UserData = stamp
			conn.AddRule(rule)
		}
		return conn.Commit()
	}}}, nil
}

func removeTable(conn *nft.Conn) error {
	conn.DelTable(conn.AddTable(table)) // adding it first makes this succeed when it is absent
	return conn.Commit()
}
