package summary

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
	"github.com/sandfleet/terraform-provider-sandfleet/resources"
)

const maxPlanBytes = 1 << 30

type object = map[string]any

// change is one of our resources in a plan, changed or not.
type change struct {
	address, kind string
	actions       []string
	// before is nil for a new resource, and after for one that is destroyed.
	before, after object
	// sensitive marks the parts of before and of after that must not be printed.
	sensitive []any
}

// readPlan reads the output of `terraform show -json PLAN`.
func readPlan(r io.Reader) ([]change, error) {
	var plan struct {
		Format  string    `json:"format_version"`
		Planned *struct{} `json:"planned_values"`
		Errored bool      `json:"errored"`
		Changes []struct {
			Address, Mode, Type string
			Change              struct {
				Actions         []string
				Before, After   any
				Unknown         any `json:"after_unknown"`
				BeforeSensitive any `json:"before_sensitive"`
				AfterSensitive  any `json:"after_sensitive"`
			}
		} `json:"resource_changes"`
	}
	text, err := spec.ReadText(r, maxPlanBytes)
	if err != nil {
		return nil, fmt.Errorf("read the plan: %w", err)
	}
	switch {
	case json.Unmarshal([]byte(text), &plan) != nil || plan.Planned == nil:
		return nil, errors.New("the input is not a plan in JSON: save one with `terraform plan -out=tfplan`, and give the output of `terraform show -json tfplan`")
	case !strings.HasPrefix(plan.Format, "1."):
		return nil, fmt.Errorf("the plan has the format %q, and this release reads 1.x: upgrade the provider", plan.Format)
	case plan.Errored:
		return nil, errors.New("the plan failed, and so is incomplete: fix its errors and plan again")
	}
	var changes []change
	for _, c := range plan.Changes {
		if kind, ours := strings.CutPrefix(c.Type, "sandfleet_"); ours && c.Mode == "managed" && !slices.Contains(c.Change.Actions, "forget") {
			changes = append(changes, change{address: c.Address, kind: kind, actions: c.Change.Actions, before: asObject(c.Change.Before),
				after: asObject(withUnknowns(c.Change.After, c.Change.Unknown)), sensitive: []any{c.Change.BeforeSensitive, c.Change.AfterSensitive}})
		}
	}
	return changes, nil
}

// withUnknowns puts resources.Unknown wherever marks, which has the shape of value, is true.
func withUnknowns(value, marks any) any {
	switch marks := marks.(type) {
	case bool:
		if marks {
			return resources.Unknown{}
		}
	case object:
		if known := asObject(value); known != nil {
			for key, mark := range marks {
				known[key] = withUnknowns(known[key], mark)
			}
		}
	case []any:
		known := asList(value)
		for i := range min(len(known), len(marks)) {
			known[i] = withUnknowns(known[i], marks[i])
		}
	}
	return value
}

func (c change) changes() bool  { return !slices.Equal(c.actions, []string{"no-op"}) }
func (c change) destroys() bool { return slices.Contains(c.actions, "delete") }

// isSensitive says whether any part of the named attributes is marked.
func (c change) isSensitive(names ...string) bool {
	return slices.ContainsFunc(c.sensitive, func(marks any) bool {
		return slices.ContainsFunc(names, func(name string) bool { return anyTrue(markAt(marks, name)) })
	})
}

// markAt follows a dotted path. Whatever is inside a marked value is marked.
func markAt(marks any, path string) any {
	for key := range strings.SplitSeq(path, ".") {
		if marks != true {
			marks = asObject(marks)[key]
		}
	}
	return marks
}

func anyTrue(marks any) bool {
	return marks == true || slices.ContainsFunc(asList(marks), anyTrue) || slices.ContainsFunc(slices.Collect(maps.Values(asObject(marks))), anyTrue)
}

// at follows a dotted path. Whatever is inside an unknown value is unknown.
func at(value any, path string) any {
	for key := range strings.SplitSeq(path, ".") {
		if !isUnknown(value) {
			value = asObject(value)[key]
		}
	}
	return value
}

func isUnknown(value any) bool  { _, unknown := value.(resources.Unknown); return unknown }
func asObject(value any) object { o, _ := value.(object); return o }
func asList(value any) []any    { list, _ := value.([]any); return list }
func keys(value any) []string   { return slices.Sorted(maps.Keys(asObject(value))) }
