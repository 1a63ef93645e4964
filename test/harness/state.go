//go:build linux

package harness

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
)

// State returns the state file as it is on disk.
func (w *Workspace) State(t lab.T) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(w.Dir, "terraform.tfstate"))
	must(t, err)
	return string(data)
}

// Attributes returns what the state holds for a resource, such as
// "sandfleet_host_pool.test" or "module.fleet.data.sandfleet_capacity.now", by
// dotted path: "status.a.state", "allow.0.ports.1". Null values are left out.
// The result is nil if the state lacks the resource.
func (w *Workspace) Attributes(t lab.T, address string) map[string]string {
	t.Helper()
	var state struct {
		Resources []struct {
			Module, Mode, Type, Name string
			Instances                []struct {
				Key        json.RawMessage `json:"index_key"`
				Attributes any
			}
		}
	}
	decoder := json.NewDecoder(strings.NewReader(w.State(t)))
	decoder.UseNumber()
	must(t, decoder.Decode(&state))
	for _, resource := range state.Resources {
		name := resource.Type + "." + resource.Name
		if resource.Mode == "data" {
			name = "data." + name
		}
		name = strings.TrimPrefix(resource.Module+"."+name, ".")
		for _, instance := range resource.Instances {
			if address == name || address == fmt.Sprintf("%s[%s]", name, instance.Key) {
				flat := map[string]string{}
				flatten(flat, "", instance.Attributes)
				return flat
			}
		}
	}
	return nil
}

// AssertAttributes compares some of a resource's [Workspace.Attributes].
func (w *Workspace) AssertAttributes(t lab.T, address string, want map[string]string) {
	t.Helper()
	got := w.Attributes(t, address)
	if got == nil {
		t.Fatalf("the state has no %s", address)
	}
	for path, value := range want {
		if got[path] != value {
			t.Errorf("%s.%s is %q, want %q", address, path, got[path], value)
		}
	}
}

func flatten(flat map[string]string, path string, value any) {
	switch value := value.(type) {
	case nil:
	case map[string]any:
		for key, element := range value {
			flatten(flat, path+"."+key, element)
		}
	case []any:
		for i, element := range value {
			flatten(flat, path+"."+strconv.Itoa(i), element)
		}
	default:
		flat[strings.TrimPrefix(path, ".")] = fmt.Sprint(value)
	}
}
