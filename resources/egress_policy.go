package resources

import (
	"fmt"
	"strings"

	"github.com/hashicorp/terraform-plugin-framework-validators/listvalidator"
	"github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
	"github.com/hashicorp/terraform-plugin-framework/schema/validator"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/fleet"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/policy"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

func newEgressPolicy() resource.Resource {
	return &member[policyModel, *policyModel]{
		kind:     spec.KindPolicy,
		typeName: "egress_policy",
		description: "Where sandboxes may connect. Everything else is refused, DNS included. " +
			"The order is: `deny`, protected ranges, CIDR rules, domain rules. A change also binds the sandboxes that are running, " +
			"and one that tightens goes to every host at once. See the [egress guide](../guides/egress.md).",
		attributes: policyAttributes,
	}
}

func policyAttributes() map[string]schema.Attribute {
	return map[string]schema.Attribute{
		"mode": schema.StringAttribute{Optional: true, Validators: parsed(parseAudit),
			MarkdownDescription: "`enforce`, the default, or `audit`, which lets public traffic through and logs it for `sandfleet egress suggest`. " +
				"`deny` rules and protected ranges hold in both."},
		"allow": rulesAttribute(fmt.Sprintf("What sandboxes may reach. With `deny`, at most %d domains and CIDRs.", policy.MaxEntries), map[string]schema.Attribute{
			"domains": ruleList(checked(checkAllowedDomain),
				"Names. `*.example.com` matches any depth below `example.com`, but not that name itself; `*` is any name."),
			"cidrs": ruleList(parsed(policy.ParseCIDR),
				"Addresses or ranges. With `domains`, both must match, which is how a name with a private address is allowed."),
			"ports": ruleList(parsed(policy.ParsePorts),
				"Ports, or ranges such as `\"8000-8100\"`. Defaults to 443 with `domains`, and otherwise to all but 53 and 853."),
			"protocol": schema.StringAttribute{Optional: true, Validators: parsed(policy.ParseProtocols),
				MarkdownDescription: "`tcp`, the default, `udp`, `icmp` (ping) or `all` three. A rule with `domains` is TCP."},
			"address_only": schema.BoolAttribute{Optional: true,
				MarkdownDescription: "Allow the addresses that `domains` resolve to without checking a name in the connection. " +
					"Protocols that start with neither TLS nor HTTP, such as SSH and PostgreSQL, need this."},
		}),
		"deny": rulesAttribute("What sandboxes may not reach, whatever `allow` says.", map[string]schema.Attribute{
			"domains": ruleList(parsed(policy.ParseDomain), "Names, with wildcards as in `allow`."),
			"cidrs":   ruleList(parsed(policy.ParseCIDR), "Addresses or ranges. With `domains`, both must match."),
			"ports":   ruleList(parsed(policy.ParsePorts), "Ports or ranges. Defaults to every port."),
			"protocol": schema.StringAttribute{Optional: true, Validators: parsed(policy.ParseProtocols),
				MarkdownDescription: "`tcp`, `udp`, `icmp` or `all`, the default."},
		}),
		"expect": schema.SingleNestedAttribute{Optional: true,
			MarkdownDescription: "Tests of the rules, run at plan time by the function that hosts enforce. " +
				"A destination is `host:port`, `address:port/udp`, `address/icmp` or a URL.",
			Attributes: map[string]schema.Attribute{
				"allowed": stringList(parsed(policy.ParseFlow), "Destinations that the policy must allow."),
				"denied":  stringList(parsed(policy.ParseFlow), "Destinations that the policy must refuse."),
			}},
	}
}

func rulesAttribute(description string, attributes map[string]schema.Attribute) schema.Attribute {
	return schema.ListNestedAttribute{Optional: true, MarkdownDescription: description,
		Validators: []validator.List{listvalidator.NoNullValues()}, NestedObject: schema.NestedAttributeObject{Attributes: attributes}}
}

func stringList(each []validator.String, description string) schema.ListAttribute {
	return schema.ListAttribute{Optional: true, ElementType: types.StringType, MarkdownDescription: description,
		Validators: []validator.List{listvalidator.NoNullValues(), listvalidator.ValueStringsAre(each...)}}
}

// ruleList refuses an empty list. Read as "not set", a variable that happens to
// be empty would widen its rule.
func ruleList(each []validator.String, description string) schema.Attribute {
	list := stringList(each, description)
	list.Validators = append(list.Validators, listvalidator.SizeAtLeast(1))
	return list
}

func parseAudit(mode string) (bool, error) {
	clean := strings.ToLower(strings.TrimSpace(mode))
	if clean != "enforce" && clean != "audit" {
		return false, fmt.Errorf(`%q is not a mode: write "enforce" or "audit"`, mode)
	}
	return clean == "audit", nil
}

func checkAllowedDomain(text string) error {
	pattern, err := policy.ParseDomain(text)
	if err != nil {
		return err
	}
	return policy.CheckBreadth(pattern)
}

type policyModel struct {
	common
	Mode   *string      `tfsdk:"mode"`
	Allow  []allowModel `tfsdk:"allow"`
	Deny   []ruleModel  `tfsdk:"deny"`
	Expect *expectModel `tfsdk:"expect"`
}

type ruleModel struct {
	Domains  []string `tfsdk:"domains"`
	CIDRs    []string `tfsdk:"cidrs"`
	Ports    []string `tfsdk:"ports"`
	Protocol *string  `tfsdk:"protocol"`
}

type allowModel struct {
	ruleModel
	AddressOnly *bool `tfsdk:"address_only"`
}

type expectModel struct {
	Allowed []string `tfsdk:"allowed"`
	Denied  []string `tfsdk:"denied"`
}

func (m *policyModel) Plan(s *step, prior *policyModel) any {
	want := m.spec(s.pool.Network)
	if compiled := compilePolicy(want, s.diags); compiled != nil {
		checkExpectations(compiled, want.Network, or(m.Expect, expectModel{}), s.diags)
		reviewRules(compiled, s.diags)
		if before := prior.compiled(); before != nil {
			warnOfGains(m.Name.ValueString(), compiled.Gains(before), s.diags)
		}
	}
	if prior != nil && !prior.Name.Equal(m.Name) {
		warnOfRename(prior.Name.ValueString(), s.diags)
	}
	return want
}

func (m *policyModel) Goal(s *step, prior *policyModel) (fleet.Goal, error) {
	want := m.spec(s.pool.Network)
	goal := fleet.Goal{Identity: want, Spec: want}
	if before, now := prior.compiled(), m.compiled(); before != nil && now != nil {
		// With an unchanged ref this apply catches up on hosts that were missed
		// or have drifted, and those may be enforcing anything.
		goal.Urgent = len(before.Gains(now)) > 0 || m.Ref.Equal(prior.Ref)
	}
	return goal, nil
}

// compiled is nil for no model, and for rules that do not compile.
func (m *policyModel) compiled() *policy.Policy {
	if m == nil {
		return nil
	}
	compiled, _ := policy.Compile(m.spec(spec.Network{}))
	return compiled
}

func (m *policyModel) spec(network spec.Network) spec.EgressPolicy {
	want := spec.EgressPolicy{Audit: clean(parseAudit, m.Mode), Network: network}
	for _, rule := range m.Allow {
		want.Allow = append(want.Allow, rule.spec(or(rule.AddressOnly, false)))
	}
	for _, rule := range m.Deny {
		want.Deny = append(want.Deny, rule.spec(false))
	}
	return want
}

func (r ruleModel) spec(addressOnly bool) spec.EgressRule {
	return policy.Clean(spec.EgressRule{Domains: r.Domains, CIDRs: r.CIDRs, Ports: r.Ports, Protocol: or(r.Protocol, ""), AddressOnly: addressOnly})
}
