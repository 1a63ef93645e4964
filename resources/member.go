package resources

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/hashicorp/terraform-plugin-framework-timeouts/resource/timeouts"
	"github.com/hashicorp/terraform-plugin-framework/diag"
	"github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema/stringdefault"
	"github.com/hashicorp/terraform-plugin-framework/schema/validator"
	"github.com/hashicorp/terraform-plugin-framework/tfsdk"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/fleet"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// schemaVersion is the version of the Terraform state of every resource in a pool.
const schemaVersion = 1

// member is the life cycle of a resource that lives in a pool. M is its model.
type member[M any, P model[M]] struct {
	configured
	kind spec.Kind
	// typeName follows "sandfleet_".
	typeName, description string
	// defaultName makes the name optional.
	defaultName string
	// attributes are those besides the common ones. Computed ones must be at the
	// top level.
	attributes func() map[string]schema.Attribute
}

// model is what a resource supplies. Its methods are called only when all its
// arguments are known and valid, so those can be plain Go values, with pointers
// for the optional ones. Computed attributes are framework values. They start
// out as in the prior state, or unknown, and are the only ones written back.
// prior is nil for a resource that is new or has just been imported.
type model[M any] interface {
	*M
	Common() *common
	// Plan sets the computed attributes and returns the Goal's Identity, or
	// nil if that is known only at apply. It uses no host and no network.
	Plan(s *step, prior *M) (identity any)
	// Goal resolves what Plan left unknown, and says what hosts should have.
	Goal(s *step, prior *M) (fleet.Goal, error)
}

// reporter is a model with computed attributes that hosts fill in. What is
// still unknown after an apply becomes null.
type reporter interface {
	// expect marks unknown what the hosts that will be touched may report.
	// changed is false if they only get what the others already have.
	expect(changed bool)
	// learn takes a host's outputs, at apply and at refresh, one host at a time.
	// An error says that they differ from what is in the state.
	learn(arch string, outputs map[string]string) error
}

// reviewer is a model that warns of what a refresh finds on its hosts.
type reviewer interface {
	review(reports []*spec.Report, diags *diag.Diagnostics)
}

// common is embedded in every model.
type common struct {
	// ID is random. Its spec.Token marks this resource's records on hosts.
	ID       types.String   `tfsdk:"id"`
	Pool     types.Object   `tfsdk:"pool"`
	Name     types.String   `tfsdk:"name"`
	Selector types.Map      `tfsdk:"selector"`
	Ref      types.String   `tfsdk:"ref"`
	Status   types.Map      `tfsdk:"status"`
	Timeouts timeouts.Value `tfsdk:"timeouts"`
}

func (c *common) Common() *common { return c }

// step is what a model's methods work with.
type step struct {
	ctx   context.Context
	diags *diag.Diagnostics
	*Shared
	// pool has only the selected hosts, and is set at apply. At plan only its Network is.
	pool fleet.Pool
	// config holds the write-only arguments, which are null in a model.
	config tfsdk.Config
	// private is saved with the state, and never shown.
	private privateState
	// exists says that the resource is in the state.
	exists bool
	// postponed says that the identity cannot be known before the apply.
	postponed bool
}

func (r *member[M, P]) Metadata(_ context.Context, req resource.MetadataRequest, resp *resource.MetadataResponse) {
	resp.TypeName = req.ProviderTypeName + "_" + r.typeName
	resp.ResourceBehavior.MutableIdentity = true // a rename is an update
}

func (r *member[M, P]) Schema(ctx context.Context, _ resource.SchemaRequest, resp *resource.SchemaResponse) {
	name := schema.StringAttribute{Required: true, Validators: checked(spec.CheckName),
		MarkdownDescription: "Name on the hosts, unique within the pool: lower-case letters, digits, `.`, `_` and `-`."}
	if r.defaultName != "" {
		name.Required, name.Optional, name.Computed, name.Default = false, true, true, stringdefault.StaticString(r.defaultName)
		name.MarkdownDescription += fmt.Sprintf(" Defaults to `%s`.", r.defaultName)
	}
	attributes := map[string]schema.Attribute{
		"id":       schema.StringAttribute{Computed: true, MarkdownDescription: "Random ID that marks what this resource owns on the hosts."},
		"pool":     schema.ObjectAttribute{Required: true, AttributeTypes: refType.AttrTypes, MarkdownDescription: poolDescription},
		"name":     name,
		"selector": selectorAttribute(),
		"ref":      schema.StringAttribute{Computed: true, MarkdownDescription: "Opaque value to pass to other resources. It changes with the content."},
		"status":   statusAttribute("the resource stands on each selected host", "`ready`"),
		"timeouts": timeoutsAttribute(ctx),
	}
	maps.Copy(attributes, r.attributes())
	resp.Schema = schema.Schema{Version: schemaVersion, MarkdownDescription: r.description, Attributes: attributes}
}

// refTo validates an attribute that takes another resource's ref.
func refTo(what string, kinds ...spec.Kind) []validator.String {
	return checked(func(text string) error {
		ref, err := spec.ParseRef(text)
		if err == nil && !slices.Contains(kinds, ref.Kind) {
			return fmt.Errorf("this is the ref of %s: pass that of %s", ref.Label(), what)
		}
		return err
	})
}
