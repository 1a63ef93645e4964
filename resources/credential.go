package resources

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"unicode"

	"github.com/hashicorp/terraform-plugin-framework-validators/int64validator"
	"github.com/hashicorp/terraform-plugin-framework-validators/stringvalidator"
	"github.com/hashicorp/terraform-plugin-framework/diag"
	"github.com/hashicorp/terraform-plugin-framework/path"
	"github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
	"github.com/hashicorp/terraform-plugin-framework/schema/validator"
	"golang.org/x/crypto/argon2"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/fleet"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

func newCredential() resource.Resource {
	return &member[credentialModel, *credentialModel]{
		kind:     spec.KindCredential,
		typeName: "credential",
		description: "A secret that the gateway adds to sandboxes' requests, where a policy's `requests` say so. Sandboxes never get it, " +
			"and it is in no state or plan. With none of `value_wo`, `value_file` and `value_env`, each sandbox brings its own value. " +
			"See the [credentials guide](../guides/credentials.md).",
		attributes: credentialAttributes,
	}
}

func credentialAttributes() map[string]schema.Attribute {
	notWith := func(first, second string) validator.String {
		return stringvalidator.ConflictsWith(path.MatchRoot(first), path.MatchRoot(second))
	}
	return map[string]schema.Attribute{
		"value_wo": schema.StringAttribute{Optional: true, WriteOnly: true, Sensitive: true,
			Validators:          append(parsed(spec.ParseCredentialValue), notWith("value_file", "value_env")),
			MarkdownDescription: "The value. Pass an `ephemeral` variable, since Terraform saves any other in a plan file. White space around it is dropped."},
		"value_wo_version": schema.Int64Attribute{Optional: true,
			Validators:          []validator.Int64{int64validator.ConflictsWith(path.MatchRoot("value_file"), path.MatchRoot("value_env"))},
			MarkdownDescription: "Change this to send a new `value_wo`, whose changes Terraform cannot see."},
		"value_file": schema.StringAttribute{Optional: true, Validators: []validator.String{stringvalidator.ConflictsWith(path.MatchRoot("value_env"))},
			MarkdownDescription: "Path of a file that holds the value, on the machine that runs Terraform. A plan notices when it changes."},
		"value_env": schema.StringAttribute{Optional: true, Validators: checked(spec.CheckVariableName),
			MarkdownDescription: "Name of an environment variable of Terraform's that holds the value. A plan notices when it changes."},
		"header": schema.StringAttribute{Optional: true, Validators: parsed(spec.ParseHeaderName),
			MarkdownDescription: "Header to set, such as `X-Api-Key`. Defaults to `Authorization`."},
		"prefix": schema.StringAttribute{Optional: true, Validators: checked(checkPrefix),
			MarkdownDescription: "Text before the value, such as `\"token \"`. Defaults to `\"Bearer \"`, or to nothing if `header` is set."},
		"basic_user": schema.StringAttribute{Optional: true, Validators: append(checked(checkBasicUser), notWith("header", "prefix")),
			MarkdownDescription: "Send Basic authentication, with this user and the value as the password. Git servers want this."},
		"env": schema.StringAttribute{Optional: true, Validators: checked(spec.CheckVariableName),
			MarkdownDescription: "Variable that holds a placeholder in each sandbox whose policy uses the credential, for programs that refuse to start without a key."},
	}
}

func checkPrefix(prefix string) error {
	if strings.ContainsFunc(prefix, func(r rune) bool { return r < ' ' || r > '~' }) {
		return errors.New("a prefix is one line of printable ASCII")
	}
	if slices.Contains([]string{"bearer", "token", "basic"}, strings.ToLower(prefix)) {
		return fmt.Errorf("the value would run into the prefix: write %q, with a space", prefix+" ")
	}
	return nil
}

func checkBasicUser(user string) error {
	if strings.ContainsFunc(user, func(r rune) bool { return r == ':' || unicode.IsControl(r) }) {
		return errors.New("a user's name has no colon or line break: give only the name here, and the password as the value")
	}
	return nil
}

type credentialModel struct {
	common
	// ValueWO is always nil: a write-only argument is only in the configuration.
	ValueWO        *string `tfsdk:"value_wo"`
	ValueWOVersion *int64  `tfsdk:"value_wo_version"`
	ValueFile      *string `tfsdk:"value_file"`
	ValueEnv       *string `tfsdk:"value_env"`
	Header         *string `tfsdk:"header"`
	Prefix         *string `tfsdk:"prefix"`
	BasicUser      *string `tfsdk:"basic_user"`
	Env            *string `tfsdk:"env"`
}

func (m *credentialModel) Plan(s *step, _ *credentialModel) any {
	want, _, err := m.resolve(s)
	switch {
	case err == nil:
	case m.ValueFile != nil:
		s.unreadable(path.Root("value_file"), err)
	case m.ValueEnv == nil: // an ephemeral variable may be given only to the apply
	case s.exists && errors.Is(err, errUnsetVariable):
		s.diags.AddAttributeWarning(path.Root("value_env"), "Missing variable", sentence(err)+" An apply will fail without it. A destroy does not need it.")
		s.postponed = true
	default:
		s.diags.AddAttributeError(path.Root("value_env"), "Cannot use this variable", sentence(err))
	}
	return want
}

// Goal is urgent, because the old value may have been revoked.
func (m *credentialModel) Goal(s *step, _ *credentialModel) (fleet.Goal, error) {
	want, value, err := m.resolve(s)
	return fleet.Goal{Identity: want, Spec: want, Secrets: value, Urgent: true}, err
}

var errUnsetVariable = errors.New("the variable that value_env names is not set in Terraform's environment")

// resolve returns the spec and the value. No error quotes a path or a variable's
// name, since the likely slip is to give the secret itself there.
func (m *credentialModel) resolve(s *step) (want spec.Credential, value string, err error) {
	want = spec.Credential{Header: clean(spec.ParseHeaderName, m.Header), Prefix: or(m.Prefix, ""), BasicUser: m.BasicUser, Env: or(m.Env, "")}
	if want.Header == "" && m.Prefix != nil {
		want.Header = "Authorization"
	}
	var writeOnly *string
	s.diags.Append(s.config.GetAttribute(s.ctx, path.Root("value_wo"), &writeOnly)...)
	switch {
	case m.ValueFile != nil:
		value, err = readValueFile(localPath(*m.ValueFile))
		want.Version = fingerprint(m.Name.ValueString(), value)
	case m.ValueEnv != nil:
		if err = errUnsetVariable; os.Getenv(*m.ValueEnv) != "" {
			value, err = spec.ParseCredentialValue(os.Getenv(*m.ValueEnv))
		}
		want.Version = fingerprint(m.Name.ValueString(), value)
	case writeOnly != nil || m.ValueWOVersion != nil:
		if err = errors.New("value_wo_version is set, and value_wo is not"); writeOnly != nil {
			value, err = spec.ParseCredentialValue(*writeOnly)
		}
		want.Version = fmt.Sprint(or(m.ValueWOVersion, 0))
	}
	return want, value, err
}

func readValueFile(name string) (value string, err error) {
	file, err := os.Open(name)
	if err == nil {
		defer file.Close()
		value, err = spec.ReadCredentialValue(file)
	}
	if failure, ok := errors.AsType[*fs.PathError](err); ok {
		err = fmt.Errorf("value_file takes the path of a file, and this one cannot be read: %w", failure.Err)
	}
	return value, err
}

// fingerprint changes with a value. It goes into the ref's hash, and so into the
// state, so it is slow to compute: each guess at the value costs 32 MiB and two passes.
func fingerprint(name, value string) string {
	return fmt.Sprintf("%x", argon2.IDKey([]byte(value), []byte("sandfleet credential "+name), 2, 32<<10, 1, 8))
}

// review warns of a credential that no policy uses. Only hosts can tell, because
// Terraform plans a credential before the policies that refer to it.
func (m *credentialModel) review(reports []*spec.Report, diags *diag.Diagnostics) {
	name := m.Name.ValueString()
	uses := func(o spec.Object) bool {
		return o.Kind == spec.KindPolicy && slices.Contains(strings.Fields(o.Outputs[spec.OutputCredentials]), name)
	}
	if len(reports) > 0 && !slices.ContainsFunc(reports, func(r *spec.Report) bool { return slices.ContainsFunc(r.Objects, uses) }) {
		diags.AddWarning(fmt.Sprintf("No rule uses credential %q", name),
			"No egress policy on the hosts has it in its requests, so it is stored there and never sent. "+
				"Unless this plan adds such a rule, set `credential` in one, or remove the credential.")
	}
}
