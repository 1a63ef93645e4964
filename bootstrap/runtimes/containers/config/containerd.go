package config

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
)

// Containerd is the Format of containerd's config.toml, versions 2 to 4. It
// edits that file itself, because before containerd 2.0 an imported file
// replaces the whole of the CRI plugin's settings.
type Containerd struct{}

// ShimOptionsType marks the options of gVisor's shim.
const ShimOptionsType = "io.containerd.runsc.v1.options"

// newContainerd starts a missing file. Every containerd reads version 2.
const newContainerd = "version = 2\n"

// criPlugins names the plugin that holds the runtimes in each version.
var criPlugins = map[int64]string{
	2: "io.containerd.grpc.v1.cri",
	3: "io.containerd.cri.v1.runtime",
	4: "io.containerd.cri.v1.runtime",
}

// Add implements Format.
func (Containerd) Add(data []byte, entry Entry) ([]byte, error) {
	root, err := parseTable(data)
	if err != nil {
		return nil, err
	}
	if len(root) == 0 {
		data = slices.Concat([]byte(newContainerd), data)
	}
	c, err := parseContainerd(data)
	if err != nil {
		return nil, err
	}
	if c.criDisabled() {
		return nil, errors.New("disabled_plugins turns CRI off, and only CRI has named runtimes")
	}
	want := map[string]any{
		"runtime_type": c.runtimeType(entry),
		"runtime_path": entry.Program,
		"options":      map[string]any{"TypeUrl": ShimOptionsType, "ConfigPath": entry.Options},
	}
	present := c.runtimes().at(entry.Name)
	if present != nil && present["runtime_path"] != entry.Program {
		return nil, taken(entry.Name)
	}
	if holds(present, want) && len(c.running(entry.Program)) == 1 {
		return data, nil
	}
	if c, err = c.without(entry.Program, entry.Name); err != nil {
		return nil, err
	}

	data = c.data
	// In version 2 the first runtime in the file replaces the built-in one.
	if c.version == 2 && len(c.runtimes()) == 0 && c.defaultRuntime() == "runc" {
		data = appendTable(data, c.header("runc")+"  runtime_type = \"io.containerd.runc.v2\"\n")
	}
	data = appendTable(data, c.table(entry))
	if _, err := parseTable(data); err != nil {
		return nil, errInline
	}
	return data, nil
}

// Remove implements Format.
func (Containerd) Remove(data []byte, program string) ([]byte, error) {
	if _, err := parseTable(data); err != nil {
		return nil, err
	}
	if !bytes.Contains(data, []byte(program)) {
		return data, nil
	}
	c, err := parseContainerd(data)
	if err != nil {
		return nil, err
	}
	if c, err = c.without(program, ""); err != nil {
		return nil, err
	}
	if runc := c.path("runc"); len(c.runtimes()) == 1 && len(c.runtimes().at("runc")) == 1 && noticed(c.data, runc) {
		return removeTable(c.data, runc), nil
	}
	return c.data, nil
}

// Blank implements Format.
func (Containerd) Blank(data []byte) bool {
	return len(data) == 0 || string(data) == newContainerd
}

var errInline = errors.New("the runtimes are in an inline table, which cannot be merged into")

type containerdFile struct {
	data    []byte
	root    table
	version int64
}

func parseContainerd(data []byte) (containerdFile, error) {
	root, err := parseTable(data)
	if err != nil {
		return containerdFile{}, err
	}
	version, _ := root["version"].(int64)
	if criPlugins[version] == "" {
		return containerdFile{}, fmt.Errorf("its format is version %d, and only versions 2, 3 and 4 are understood", max(version, 1))
	}
	return containerdFile{data, root, version}, nil
}

func (c containerdFile) path(runtime string) []string {
	return []string{"plugins", criPlugins[c.version], "containerd", "runtimes", runtime}
}

func (c containerdFile) header(runtime string) string {
	if strings.Contains(runtime, ".") {
		runtime = `"` + runtime + `"`
	}
	return fmt.Sprintf("[plugins.%q.containerd.runtimes.%s]\n", criPlugins[c.version], runtime)
}

func (c containerdFile) runtimeType(entry Entry) string {
	if c.version == 2 {
		// Some releases of containerd 1.6 ignore runtime_path, and take a path here.
		return entry.Program
	}
	return "io.containerd.runsc.v1"
}

func (c containerdFile) table(entry Entry) string {
	return fmt.Sprintf(`%s  runtime_type = %q
  runtime_path = %q
  options = { TypeUrl = %q, ConfigPath = %q }
`, c.header(entry.Name), c.runtimeType(entry), entry.Program, ShimOptionsType, entry.Options)
}

func (c containerdFile) settings() table {
	return c.root.at("plugins", criPlugins[c.version], "containerd")
}

func (c containerdFile) runtimes() table { return c.settings().at("runtimes") }

func (c containerdFile) defaultRuntime() string {
	if name, _ := c.settings()["default_runtime_name"].(string); name != "" {
		return name
	}
	return "runc"
}

func (c containerdFile) criDisabled() bool {
	disabled, _ := c.root["disabled_plugins"].([]any)
	return slices.ContainsFunc(disabled, func(plugin any) bool {
		return plugin == criPlugins[2] || plugin == criPlugins[3]
	})
}

// running names the runtimes that run program.
func (c containerdFile) running(program string) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(c.runtimes())), func(name string) bool {
		return c.runtimes().at(name)["runtime_path"] != program
	})
}

// without takes out the runtimes that run program. The one named returning is
// about to be added again, so it may be the default.
func (c containerdFile) without(program, returning string) (containerdFile, error) {
	data := c.data
	for _, name := range c.running(program) {
		if name == c.defaultRuntime() && name != returning {
			return c, isDefault(name)
		}
		data = removeTable(data, c.path(name))
	}
	c, err := parseContainerd(data)
	if err == nil && len(c.running(program)) > 0 {
		err = errInline
	}
	return c, err
}

// holds reports whether got has every setting of want. It may have more, as
// after `containerd config dump` has spelt out the defaults.
func holds(got table, want map[string]any) bool {
	for key, value := range want {
		if inner, ok := value.(map[string]any); ok {
			if !holds(got.at(key), inner) {
				return false
			}
		} else if !reflect.DeepEqual(got[key], value) {
			return false
		}
	}
	return true
}
