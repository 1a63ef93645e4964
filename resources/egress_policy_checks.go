package resources

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"

	"github.com/hashicorp/terraform-plugin-framework/diag"
	"github.com/hashicorp/terraform-plugin-framework/path"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/policy"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// maxListed keeps a generated policy from burying the plan.
const maxListed = 50

func rulePath(place policy.Place) path.Path { return path.Root(place.List).AtListIndex(place.Index) }

// compilePolicy returns nil after reporting what a host would refuse.
func compilePolicy(want spec.EgressPolicy, diags *diag.Diagnostics) *policy.Policy {
	compiled, err := policy.Compile(want)
	if err == nil {
		_, err = compiled.Table()
	}
	if fault, ok := errors.AsType[*policy.RuleError](err); ok {
		at := rulePath(fault.Place)
		if fault.Attribute != "" {
			at = at.AtName(fault.Attribute)
		}
		diags.AddAttributeError(at, "Invalid value for "+at.String(), sentence(fault.Err))
		return nil
	} else if err != nil {
		diags.AddAttributeError(path.Root("allow"), "Egress policy is too large", sentence(err))
		return nil
	}
	return compiled
}

func checkExpectations(compiled *policy.Policy, network spec.Network, expect expectModel, diags *diag.Diagnostics) {
	site := policy.Site{Sandboxes: []netip.Prefix{clean(spec.ParseSubnet, &network.Subnet)}}
	for list, destinations := range map[string][]string{"allowed": expect.Allowed, "denied": expect.Denied} {
		for i, destination := range destinations {
			verdict := compiled.Explain(clean(policy.ParseDestination, &destination), site)
			if verdict.Allowed != (list == "allowed") {
				diags.AddAttributeError(path.Root("expect").AtName(list).AtListIndex(i), "Egress expectation not met",
					fmt.Sprintf("%s is expected to be %s, but is %s.", strings.TrimSpace(destination), list, verdict))
			}
		}
	}
}

func reviewRules(compiled *policy.Policy, diags *diag.Diagnostics) {
	remarks := compiled.Review()
	for _, remark := range remarks[:min(len(remarks), maxListed)] {
		// Terraform folds warnings that share a summary into the first.
		diags.AddAttributeWarning(rulePath(remark.Place), fmt.Sprintf("Egress rule %s does not do what it seems to", remark.Place), remark.Text)
	}
}

func warnOfGains(name string, gains []string, diags *diag.Diagnostics) {
	if len(gains) > 0 {
		diags.AddWarning(fmt.Sprintf("Egress policy %q widens access", name), "It newly allows:"+bullets(gains))
	}
}

// describeNew is a warning because a provider has no other way to add words to a plan.
func describeNew(name string, opens []string, denies bool, diags *diag.Diagnostics) {
	heading := "It has no deny rules, and allows:"
	if denies {
		heading = "Apart from what its deny rules refuse, it allows:"
	}
	if len(opens) > 0 {
		diags.AddWarning(fmt.Sprintf("Egress policy %q is new: check what it opens", name), heading+bullets(opens))
	}
}

func bullets(lines []string) string {
	if more := len(lines) - maxListed; more > 0 {
		lines = append(lines[:maxListed], fmt.Sprintf("and %d more", more))
	}
	return "\n  - " + strings.Join(lines, "\n  - ")
}

func warnOfRename(old string, diags *diag.Diagnostics) {
	diags.AddAttributeWarning(path.Root("name"), fmt.Sprintf("Renaming egress policy %q interrupts its sandboxes", old),
		"Running sandboxes lose their network, and its profiles start nothing on a host until their own rollout gets there. "+
			"To avoid that, add a second policy, move the profiles to it, and remove this one later.")
}
