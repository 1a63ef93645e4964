package resources

import (
	"fmt"
	"strings"

	"github.com/hashicorp/terraform-plugin-framework-validators/listvalidator"
	"github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
	"github.com/hashicorp/terraform-plugin-framework/schema/validator"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/policy"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

func newEgressPolicy() resource.Resource {
	return &member[policyModel, *policyModel]{
		kind:     spec.KindPolicy,
		typeName: "egress_policy",
		description: "Where sandboxes may connect. Everything else is refused, DNS included. " +
			"The order is: `deny`, protected ranges, `requests`, CIDR rules, domain rules. A change also binds the sandboxes that are running, " +
			"and one that tightens goes to every host at once. See the [egress guide](../guides/egress.md).",
		attributes: policyAttributes,
	}
}

func policyAttributes() map[string]schema.Attribute {
	return map[string]schema.Attribute{
		"mode": schema.StringAttribute{Optional: true, Validators: parsed(parseAudit),
			MarkdownDescription: "`enforce`, the default, or `audit`, which lets public traffic through and logs it for `sandfleet egress suggest`. " +
				"`deny` rules and protected ranges hold in both."},
		"allow": rulesAttribute(fmt.Sprintf("What sandboxes may reach. With `deny`, at most %d domains and CIDRs. Terraform is slow over more than %d, so give those in files.", policy.MaxEntries, slowInline), map[string]schema.Attribute{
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
		"requests": requestsAttribute(),
		"expect": schema.SingleNestedAttribute{Optional: true,
			MarkdownDescription: "Tests of the rules, run at plan time by the function that hosts enforce. " +
				"A destination is `host:port`, `address:port/udp`, `address/icmp`, or a URL after a method, such as `POST https://example.com/a`. A URL alone is a GET.",
			Attributes: map[string]schema.Attribute{
				"allowed": stringList(parsed(policy.ParseDestination), "Destinations that the policy must allow."),
				"denied":  stringList(parsed(policy.ParseDestination), "Destinations that the policy must refuse."),
			}},
	}
}

func requestsAttribute() schema.Attribute {
	required := func(each []validator.String, description string) schema.Attribute {
		list := ruleList(each, description)
		list.Optional, list.Required = false, true
		return list
	}
	return objectList(fmt.Sprintf("HTTP requests that sandboxes may make. A name here is decrypted and held to these rules, whatever `allow` says. "+
		"At most %d domains and %d paths. See the [credentials guide](../guides/credentials.md).", policy.MaxRequestDomains, policy.MaxRequestPaths), map[string]schema.Attribute{
		"domains": required(checked(checkAllowedDomain), "Names, with wildcards as in `allow`."),
		"methods": required(parsed(policy.ParseMethod), "Methods, or `*` for any. `GET` implies `HEAD`."),
		"paths":   required(parsed(policy.ParsePath), "Paths, without a query. `*` is one whole segment, and `**` any number of them."),
		"cidrs":   ruleList(parsed(policy.ParseCIDR), "Ranges that the name must resolve into, which is how a name with a private address is allowed."),
		"ports":   ruleList(parsed(policy.ParsePorts), "Ports or ranges. Defaults to 443."),
		"credential": schema.StringAttribute{Optional: true, Validators: refTo("a sandfleet_credential", spec.KindCredential),
			MarkdownDescription: "`ref` of the `sandfleet_credential` that matching requests get. Where several rules match, the first with a credential decides."},
	})
}

func rulesAttribute(description string, attributes map[string]schema.Attribute) schema.Attribute {
	for _, list := range []string{"domains", "cidrs"} {
		attributes[list+"_file"] = schema.StringAttribute{Optional: true, MarkdownDescription: "Path of a file with more `" + list +
			"`, one on each line, on the machine that runs Terraform. `#` starts a comment. A plan notices when it changes."}
	}
	return objectList(description, attributes)
}

func objectList(description string, attributes map[string]schema.Attribute) schema.Attribute {
	return schema.ListNestedAttribute{Optional: true, MarkdownDescription: description,
		Validators: []validator.List{listvalidator.NoNullValues()}, NestedObject: schema.NestedAttributeObject{Attributes: attributes}}
}

func stringList(each []validator.String, description string) schema.ListAttribute {
	return schema.ListAttribute{Optional: true, ElementType: types.StringType, MarkdownDescription: description,
		Validators: []validator.List{listvalidator.NoNullValues(), listvalidator.ValueStringsAre(each...)}}
}

// ruleList refuses an empty list. Read as "not set", a variable that happens to
// be empty would widen its rule.
func ruleList(each []validator.String, description string) schema.ListAttribute {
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
