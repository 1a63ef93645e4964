package resources

import (
	"errors"
	"slices"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/fleet"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/policy"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

type policyModel struct {
	common
	Mode     *string        `tfsdk:"mode"`
	Allow    []allowModel   `tfsdk:"allow"`
	Deny     []ruleModel    `tfsdk:"deny"`
	Requests []requestModel `tfsdk:"requests"`
	Expect   *expectModel   `tfsdk:"expect"`
}

type ruleModel struct {
	Domains     []string `tfsdk:"domains"`
	DomainsFile *string  `tfsdk:"domains_file"`
	CIDRs       []string `tfsdk:"cidrs"`
	CIDRsFile   *string  `tfsdk:"cidrs_file"`
	Ports       []string `tfsdk:"ports"`
	Protocol    *string  `tfsdk:"protocol"`
}

type allowModel struct {
	ruleModel
	AddressOnly *bool `tfsdk:"address_only"`
}

type requestModel struct {
	Domains    []string `tfsdk:"domains"`
	Methods    []string `tfsdk:"methods"`
	Paths      []string `tfsdk:"paths"`
	CIDRs      []string `tfsdk:"cidrs"`
	Ports      []string `tfsdk:"ports"`
	Credential *string  `tfsdk:"credential"`
}

type expectModel struct {
	Allowed []string `tfsdk:"allowed"`
	Denied  []string `tfsdk:"denied"`
}

func (m *policyModel) Plan(s *step, prior *policyModel) any {
	files, ok := m.readLists(s)
	if !ok {
		return nil
	}
	name, want := m.Name.ValueString(), m.spec(s.pool.Network, files)
	if compiled := compilePolicy(want, s.diags); compiled != nil {
		checkExpectations(compiled, want.Network, or(m.Expect, expectModel{}), s.diags)
		reviewRules(compiled, s.diags)
		m.warnOfLongLists(s)
		if before := prior.applied(s); before == nil {
			describeNew(name, compiled.Opens(), len(want.Deny) > 0, s.diags)
		} else if spec.Hash(want) != prior.parsedRef().Hash {
			warnOfGains(name, compiled.Gains(before), s.diags)
		}
	}
	if prior != nil && !prior.Name.Equal(m.Name) {
		warnOfRename(prior.Name.ValueString(), s.diags)
	}
	return want
}

func (m *policyModel) Goal(s *step, prior *policyModel) (fleet.Goal, error) {
	files, ok := m.readLists(s)
	if !ok {
		return fleet.Goal{}, errors.New("a file that its rules name cannot be used")
	}
	want := m.spec(s.pool.Network, files)
	goal := fleet.Goal{Identity: want, Spec: want}
	if want.Network.Proxy != "" {
		goal.Secrets = spec.ProxySecrets{Password: s.ProxyPassword}
	}
	if now, err := policy.Compile(want); prior != nil && err == nil {
		// With an unchanged ref this apply catches up on hosts that were missed
		// or have drifted, and those may be enforcing anything.
		before := prior.applied(s)
		goal.Urgent = before == nil || m.Ref.Equal(prior.Ref) || len(before.Gains(now)) > 0
	}
	// If a file has changed since the plan, the apply stops and the state keeps the old rules.
	if m.Ref.IsUnknown() || m.parsedRef().Hash == spec.Hash(want) {
		files.remember(s)
	}
	return goal, nil
}

// applied returns the policy of a prior state. It is nil for no model, and for
// rules that do not compile.
func (m *policyModel) applied(s *step) *policy.Policy {
	if m == nil {
		return nil
	}
	compiled, _ := policy.Compile(m.spec(spec.Network{}, appliedLists(s)))
	return compiled
}

// ruleLists returns the rules of allow and deny, by those names.
func (m *policyModel) ruleLists() map[string][]ruleModel {
	lists := map[string][]ruleModel{"deny": m.Deny}
	for _, rule := range m.Allow {
		lists["allow"] = append(lists["allow"], rule.ruleModel)
	}
	return lists
}

func (m *policyModel) spec(network spec.Network, files listFiles) spec.EgressPolicy {
	want := spec.EgressPolicy{Audit: clean(parseAudit, m.Mode), Network: network}
	for _, rule := range m.Allow {
		want.Allow = append(want.Allow, rule.spec(files, or(rule.AddressOnly, false)))
	}
	for _, rule := range m.Deny {
		want.Deny = append(want.Deny, rule.spec(files, false))
	}
	for _, r := range m.Requests {
		want.Requests = append(want.Requests, policy.CleanRequests(spec.RequestRule{
			Domains: r.Domains, Methods: r.Methods, Paths: r.Paths, CIDRs: r.CIDRs, Ports: r.Ports, Credential: clean(spec.ParseRef, r.Credential).Name,
		}))
	}
	return want
}

func (r ruleModel) spec(files listFiles, addressOnly bool) spec.EgressRule {
	return policy.Clean(spec.EgressRule{
		Domains: slices.Concat(r.Domains, files.entries(r.DomainsFile)), CIDRs: slices.Concat(r.CIDRs, files.entries(r.CIDRsFile)),
		Ports: r.Ports, Protocol: or(r.Protocol, ""), AddressOnly: addressOnly,
	})
}
