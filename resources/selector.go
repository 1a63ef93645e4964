package resources

import (
	"context"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/hashicorp/terraform-plugin-framework-validators/mapvalidator"
	"github.com/hashicorp/terraform-plugin-framework/attr"
	"github.com/hashicorp/terraform-plugin-framework/diag"
	"github.com/hashicorp/terraform-plugin-framework/path"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
	"github.com/hashicorp/terraform-plugin-framework/schema/validator"
	"github.com/hashicorp/terraform-plugin-framework/types"
	"github.com/hashicorp/terraform-plugin-go/tftypes"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/fleet"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// selector holds the labels that a host must have. An empty one selects every host.
type selector map[string]string

func selectorAttribute() schema.MapAttribute {
	return schema.MapAttribute{Optional: true, ElementType: types.StringType, Validators: []validator.Map{mapvalidator.NoNullValues()},
		MarkdownDescription: "Only the hosts whose `labels` have all these values. Defaults to every host of the pool."}
}

func readSelector(value types.Map) selector {
	s := selector{}
	for key, label := range value.Elements() {
		s[key] = text(label)
	}
	return s
}

// hosts returns the selected hosts of a ref's hosts. The result is unknown if
// a label that decides is.
func (s selector) hosts(ctx context.Context, hosts attr.Value) types.Map {
	all, _ := hosts.(types.Map)
	if len(s) == 0 || all.IsUnknown() {
		return all
	}
	selected := all.Elements()
	for name, host := range selected {
		labels := fields(ctx, host)["labels"]
		for key, want := range s {
			label := elements(labels)[key]
			if labels.IsUnknown() || label != nil && label.IsUnknown() {
				return types.MapUnknown(refHostType)
			}
			if !types.StringValue(want).Equal(label) {
				delete(selected, name)
			}
		}
	}
	return types.MapValueMust(refHostType, selected)
}

// readSelected is readPool with only the selected hosts.
func readSelected(ctx context.Context, ref types.Object, by types.Map, diags *diag.Diagnostics) fleet.Pool {
	return readPool(ctx, ref, diags).Only(sortedKeys(readSelector(by).hosts(ctx, fields(ctx, ref)["hosts"])))
}

func sortedKeys(value types.Map) []string { return slices.Sorted(maps.Keys(value.Elements())) }

// String is the form that a configuration has.
func (s selector) String() string {
	var pairs []string
	for _, key := range slices.Sorted(maps.Keys(s)) {
		pairs = append(pairs, fmt.Sprintf("%s = %q", key, s[key]))
	}
	return "{ " + strings.Join(pairs, ", ") + " }"
}

// refText is a ref attribute's value: KIND/NAME?SELECTOR@HASH. It carries the
// selector so that a resource which uses this one can tell where it is.
func (s selector) refText(ref spec.Ref) string {
	if len(s) > 0 {
		query := url.Values{}
		for key, label := range s {
			query.Set(key, label)
		}
		ref.Name += "?" + query.Encode()
	}
	return ref.String()
}

// selectorIn is the inverse of refText, and also takes a ref without its hash.
// The selector is empty for any other text.
func selectorIn(text string) (spec.Ref, selector) {
	head, _, complete := strings.Cut(text, "@")
	name, encoded, selective := strings.Cut(head, "?")
	if !complete || !selective {
		return spec.Ref{}, nil
	}
	ref, refErr := spec.ParseRef(name + "@unknown")
	query, queryErr := url.ParseQuery(encoded)
	if refErr != nil || queryErr != nil {
		return spec.Ref{}, nil
	}
	s := selector{}
	for key := range query {
		s[key] = query.Get(key)
	}
	return ref, s
}

// UnknownRefs carries the known prefix, KIND/NAME?SELECTOR@, of refs whose hash is unknown
// until apply. Terraform's protocol has a place for that, and the framework does not.
type UnknownRefs struct {
	// Arguments holds the beginning of each top-level argument that is unknown.
	Arguments map[string]string
	// Own is set by the plan of a resource that has a selector.
	Own string
}

type unknownRefsKey struct{}

// Context is for planning one resource.
func (u *UnknownRefs) Context(ctx context.Context) context.Context {
	return context.WithValue(ctx, unknownRefsKey{}, u)
}

func unknownRefs(ctx context.Context) *UnknownRefs {
	if u, ok := ctx.Value(unknownRefsKey{}).(*UnknownRefs); ok {
		return u
	}
	return new(UnknownRefs)
}

// checkSelection reports a selector that matches nothing, and each resource that
// this one uses and that a selected host lacks.
func checkSelection(ctx context.Context, label string, own selector, hosts attr.Value, config tftypes.Value, diags *diag.Diagnostics) {
	selected := own.hosts(ctx, hosts)
	if !selected.IsUnknown() && len(selected.Elements()) == 0 && len(elements(hosts)) > 0 {
		diags.AddAttributeWarning(path.Root("selector"), "No host gets "+label, fmt.Sprintf("No host of the pool has the labels %s.", own))
	}
	for argument, value := range rawFields(config) {
		for _, text := range append(stringsIn(value), unknownRefs(ctx).Arguments[argument]) {
			// A tenant or the API may name a profile that some of its hosts lack.
			part, its := selectorIn(text)
			if len(its) == 0 || part.Kind == spec.KindProfile {
				continue
			}
			equipped := its.hosts(ctx, selected)
			has := equipped.Elements()
			lacking := slices.DeleteFunc(sortedKeys(selected), func(name string) bool { return has[name] != nil })
			if !equipped.IsUnknown() && len(lacking) > 0 {
				diags.AddAttributeError(path.Root(argument), fmt.Sprintf("Some hosts of %s lack %s", label, part.Label()),
					fmt.Sprintf("%s is only on the hosts with the labels %s, which leaves out %s. Add those labels to the selector of %s, or to the hosts.",
						part.Label(), its, fleet.ListHosts(lacking), label))
			}
		}
	}
}

// stringsIn lists the known strings in a value, at any depth.
func stringsIn(value tftypes.Value) []string {
	var (
		text     string
		elements []tftypes.Value
		entries  map[string]tftypes.Value
		all      []string
	)
	switch value.Type().(type) {
	case tftypes.List:
		_ = value.As(&elements) // an unknown value has none
	case tftypes.Map, tftypes.Object:
		_ = value.As(&entries)
	default:
		if value.As(&text) == nil {
			return []string{text}
		}
	}
	for _, part := range slices.AppendSeq(elements[:len(elements):len(elements)], maps.Values(entries)) {
		all = append(all, stringsIn(part)...)
	}
	return all
}
