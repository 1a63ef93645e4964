//go:build linux

package filter

import (
	"errors"
	"testing"

	"github.com/vishvananda/netlink"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/gateway"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/netns"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/policy"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
	"github.com/sandfleet/terraform-provider-sandfleet/test/netnstest"
	"github.com/sandfleet/terraform-provider-sandfleet/test/policytest"
)

func TestKernelAgreesWithASandboxsOwnRules(t *testing.T) {
	g, f := newGateway(t)
	p := policytest.Compile(t, spec.EgressPolicy{Allow: []spec.EgressRule{{CIDRs: []string{"0.0.0.0/0", "::/0"}, Protocol: "all"}}})
	sandbox, site := netnstest.New(t), policy.Site{Host: policytest.Host, Sandboxes: addresses.Subnets()}
	attachment, err := g.Attach(gateway.Attachment{ID: "box", Policy: "wide", Netns: string(sandbox)})
	if err == nil {
		err = errors.Join(f.Load("wide", p), netns.Enter(g.Netns(), func() error { return attachment.SetNarrowed(&netlink.Handle{}, true) }))
	}
	if err != nil {
		t.Fatal(err)
	}
	var before *policy.Narrowing
	verdicts := map[bool]int{}
	for _, rules := range []spec.NetworkRules{
		{Deny: []string{spec.AnyAddress}},
		{Allow: []string{"198.51.100.0/24", "2001:db8::2"}, Deny: []string{"198.51.100.3", spec.AnyAddress}},
		{Deny: []string{"198.51.100.0/30", "2001:db8::/126"}},
		{Allow: []string{"198.51.100.3", "2001:db8::2"}},
	} {
		n, err := policy.CompileNarrowing(rules)
		if err == nil {
			err = f.ChangeNarrowing(attachment.Index, before.Spans(), n.Spans())
		}
		if before = n; err != nil {
			t.Fatal(err)
		}
		sandbox.Do(t, func() error {
			for _, flow := range policytest.Flows() {
				if flow.Port != 443 {
					continue
				}
				passed, err := passes(flow)
				if verdict := n.Decide(p, flow, site); err != nil || passed != verdict.Allowed {
					t.Errorf("under %+v, %+v is %s, but the kernel says %t (%v)", rules, flow, verdict, passed, err)
				}
				verdicts[passed]++
			}
			return nil
		})
	}
	if verdicts[true] == 0 || verdicts[false] == 0 {
		t.Errorf("the verdicts were one-sided: %v", verdicts)
	}
}
