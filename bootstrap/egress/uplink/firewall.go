//go:build linux

package uplink

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/gateway"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/nft"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// A drop in any table is final, so a firewall that drops forwarded packets has
// to be told about ours in its own chain. We add two accept rules there. They
// use nothing that iptables-nft cannot read back: otherwise it would refuse to
// touch the table, and Docker would not start.
const acceptComment = "sandfleet"

// forwardChain is another program's base chain on the forward hook.
type forwardChain struct {
	chain *nftables.Chain
	// restrictive says that the chain may drop something.
	restrictive bool
	ours        []uint64 // rule handles
	// locked says that only the program that owns the table may change it.
	locked bool
}

func surveyFirewalls(conn *nft.Conn) ([]repair, error) {
	chains, err := forwardChains(conn)
	var repairs []repair
	for _, c := range chains {
		if c.locked || !c.restrictive || len(c.ours) == 2 {
			continue
		}
		problem := fmt.Sprintf("the chain %s of the host's table %s has no rules for the sandboxes' traffic", c.chain.Name, c.chain.Table.Name)
		repairs = append(repairs, repair{problem, func() error {
			if err := c.queueRemoval(conn); err != nil {
				return err
			}
			// The gateway itself drops whatever is not a reply.
			for _, match := range []nft.Rule{toGateway, fromGateway} {
				conn.InsertRule(&nftables.Rule{
					Table: c.chain.Table, Chain: c.chain, UserData: comment(acceptComment),
					Exprs: nft.All(match, nft.Rule{&expr.Counter{}}, nft.Accept),
				})
			}
			return conn.Commit()
		}})
	}
	return repairs, err
}

// CheckLockedFirewalls fails if a firewall that we cannot change may drop what
// the gateway forwards. A table with any rule that names our interface counts as
// configured for it.
func CheckLockedFirewalls() error {
	conn, err := nft.Open()
	if err != nil {
		return err
	}
	defer conn.Close()
	chains, err := forwardChains(conn)
	if err != nil {
		return err
	}
	for _, c := range chains {
		if !c.locked || !c.restrictive {
			continue
		}
		owner := c.chain.Table
		rules, err := conn.List(unix.NFT_MSG_GETRULE, owner.Family, owner.Name)
		if err != nil {
			return err
		}
		if slices.ContainsFunc(rules, namesUplink) {
			continue
		}
		remedy := fmt.Sprintf("Have its owner accept what is forwarded from and to the interface %s, then apply again.", gateway.UplinkName)
		if owner.Name == "firewalld" {
			remedy = fmt.Sprintf("Run `firewall-cmd --permanent --zone=trusted --add-interface=%s && firewall-cmd --reload` on the host, then apply again.", gateway.UplinkName)
		}
		return spec.Fail("pass the host's firewall", fmt.Errorf("the nftables table %s is locked, and blocks what CIDR rules allow", owner.Name), remedy)
	}
	return nil
}

func namesUplink(rule nft.Object) bool {
	return bytes.Contains(rule.Attributes[unix.NFTA_RULE_EXPRESSIONS], nft.Name(gateway.UplinkName))
}

func removeAcceptRules(conn *nft.Conn) error {
	chains, err := forwardChains(conn)
	if err != nil {
		return err
	}
	for _, c := range chains {
		if err := c.queueRemoval(conn); err != nil {
			return err
		}
	}
	return conn.Commit()
}

func (c forwardChain) queueRemoval(conn *nft.Conn) error {
	for _, handle := range c.ours {
		if err := conn.DelRule(&nftables.Rule{Table: c.chain.Table, Chain: c.chain, Handle: handle}); err != nil {
			return err
		}
	}
	return nil
}

func forwardChains(conn *nft.Conn) ([]forwardChain, error) {
	tables, err := conn.List(unix.NFT_MSG_GETTABLE, nftables.TableFamilyUnspecified)
	if err != nil {
		return nil, err
	}
	chains, err := conn.List(unix.NFT_MSG_GETCHAIN, nftables.TableFamilyUnspecified)
	if err != nil {
		return nil, err
	}
	var found []forwardChain
	for _, chain := range chains {
		owner := &nftables.Table{Family: chain.Family, Name: chain.Text(unix.NFTA_CHAIN_TABLE)}
		if !onForwardHook(chain) {
			continue
		}
		c := forwardChain{
			chain:       &nftables.Chain{Table: owner, Name: chain.Text(unix.NFTA_CHAIN_NAME)},
			restrictive: number(chain, unix.NFTA_CHAIN_POLICY) == uint32(nftables.ChainPolicyDrop),
			locked:      slices.ContainsFunc(tables, func(t nft.Object) bool { return locks(t, owner) }),
		}
		rules, err := conn.List(unix.NFT_MSG_GETRULE, owner.Family, owner.Name, c.chain.Name)
		if err != nil {
			return nil, err
		}
		for _, rule := range rules {
			if isAcceptRule(rule) && !c.locked {
				c.ours = append(c.ours, binary.BigEndian.Uint64(rule.Attributes[unix.NFTA_RULE_HANDLE]))
			} else {
				c.restrictive = true
			}
		}
		found = append(found, c)
	}
	return found, nil
}

// isAcceptRule also knows a rule that went through iptables-save and
// iptables-restore, which turns its comment into a match.
func isAcceptRule(rule nft.Object) bool {
	expressions := rule.Attributes[unix.NFTA_RULE_EXPRESSIONS]
	return bytes.Equal(rule.Attributes[unix.NFTA_RULE_USERDATA], comment(acceptComment)) ||
		bytes.Contains(expressions, []byte("comment\x00")) && bytes.Contains(expressions, []byte(acceptComment+"\x00"))
}

func onForwardHook(chain nft.Object) bool {
	routed := []nftables.TableFamily{nftables.TableFamilyIPv4, nftables.TableFamilyIPv6, nftables.TableFamilyINet}
	return slices.Contains(routed, chain.Family) && number(chain.Nested(unix.NFTA_CHAIN_HOOK), unix.NFTA_HOOK_HOOKNUM) == unix.NF_INET_FORWARD
}

// locks reports whether t is the given table, and only its owner may change it.
func locks(t nft.Object, table *nftables.Table) bool {
	const ownerFlag = 2
	return t.Family == table.Family && t.Text(unix.NFTA_TABLE_NAME) == table.Name && number(t, unix.NFTA_TABLE_FLAGS)&ownerFlag != 0
}

func number(object nft.Object, attribute uint16) uint32 {
	if data := object.Attributes[attribute]; len(data) == 4 {
		return binary.BigEndian.Uint32(data)
	}
	return 0
}
