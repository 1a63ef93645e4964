// Package architecture_test holds the rules of the code's layout.
package architecture_test

import (
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"testing"
)

const module = "github.com/sandfleet/terraform-provider-sandfleet/"

// vocabulary is what both ends of an SSH connection must agree on: types and paths.
var vocabulary = []string{"bootstrap/spec", "bootstrap/host/layout"}

// layers says what each part of the module may import, besides itself and the
// vocabulary. Data flows one way: resources, fleet, transport, and over SSH to
// the agent.
var layers = map[string][]string{
	".":                    {"provider"},
	"provider":             {"resources", "bootstrap/fleet", "bootstrap/transport", "bootstrap/payload", "bootstrap/image"},
	"resources":            {"bootstrap/fleet", "bootstrap/transport", "bootstrap/payload", "bootstrap/image", "bootstrap/fetch", "bootstrap/filedigest", "bootstrap/apicert", "bootstrap/policy"},
	"bootstrap/fleet":      {"bootstrap/transport", "bootstrap/fetch"},
	"bootstrap/image":      {"bootstrap/fetch"},
	"bootstrap/apicert":    {},
	"bootstrap/transport":  {},
	"bootstrap/fetch":      {},
	"bootstrap/filedigest": {},
	"bootstrap/payload":    {},
	"bootstrap/policy":     {},
	"bootstrap/spec":       {},
	"bootstrap/guest":      {},
	"bootstrap/cmd":        {"bootstrap/cli", "bootstrap/guest"},

	// The host's half, from the top down. The network API is a client of the
	// daemon, and sandbox knows a runtime only by the contract in machine.
	"bootstrap/cli":      {"bootstrap/api", "bootstrap/agent", "bootstrap/sandbox", "bootstrap/runtimes", "bootstrap/egress", "bootstrap/host", "bootstrap/guest/wire", "bootstrap/image", "bootstrap/fetch", "bootstrap/policy", "bootstrap/payload/initbin"},
	"bootstrap/api":      {"bootstrap/sandbox/control", "bootstrap/guest/wire", "bootstrap/apicert", "bootstrap/policy"},
	"bootstrap/agent":    {"bootstrap/apicert", "bootstrap/guest/wire", "bootstrap/sandbox", "bootstrap/runtimes", "bootstrap/egress", "bootstrap/host", "bootstrap/image", "bootstrap/payload/initbin"},
	"bootstrap/sandbox":  {"bootstrap/runtimes/machine", "bootstrap/egress", "bootstrap/host", "bootstrap/guest/wire", "bootstrap/guest/archive", "bootstrap/image", "bootstrap/payload/initbin"},
	"bootstrap/runtimes": {"bootstrap/egress", "bootstrap/host", "bootstrap/guest/wire", "bootstrap/guest/system", "bootstrap/image", "bootstrap/fetch", "bootstrap/payload/initbin"},
	"bootstrap/egress":   {"bootstrap/host", "bootstrap/policy"},
	"bootstrap/host":     {"bootstrap/fetch"},
}

// confined says which parts may import a library.
var confined = map[string][]string{
	"github.com/hashicorp/terraform-":   {".", "provider", "resources"},
	"golang.org/x/crypto/ssh":           {"bootstrap/transport"},
	"github.com/google/nftables":        {"bootstrap/egress"},
	"github.com/vishvananda/netlink":    {"bootstrap/sandbox", "bootstrap/runtimes", "bootstrap/egress", "bootstrap/host"},
	"github.com/elastic/go-seccomp-bpf": {"resources"}, // its tables are slow to start
}

func TestImports(t *testing.T) {
	for file, imports := range productImports(t) {
		layer := layerOf(path.Dir(file))
		if layer == "" {
			t.Errorf("%s belongs to no layer: give its package a line in layers", file)
			continue
		}
		for _, imported := range imports {
			if inner, ours := strings.CutPrefix(imported, module); ours {
				allowed := slices.Concat([]string{layer}, vocabulary, layers[layer])
				if !slices.ContainsFunc(allowed, func(tree string) bool { return within(inner, tree) }) {
					t.Errorf("%s imports %s, and may import only %v", file, inner, allowed)
				}
			}
			for library, users := range confined {
				if strings.HasPrefix(imported, library) && !slices.Contains(users, layer) {
					t.Errorf("%s imports %s, which is for %v only", file, imported, users)
				}
			}
			// The init is in every image, and starts with every sandbox.
			if layer == "bootstrap/guest" && imported == "net/http" {
				t.Errorf("%s imports net/http, which is too heavy for the guest's init", file)
			}
		}
	}
}

func within(pkg, tree string) bool { return pkg == tree || strings.HasPrefix(pkg, tree+"/") }

func layerOf(pkg string) string {
	for layer := range layers {
		if within(pkg, layer) {
			return layer
		}
	}
	return ""
}

// productImports reads every Go file that is not a test, for all platforms.
func productImports(t *testing.T) map[string][]string {
	t.Helper()
	root, imports := os.DirFS("../.."), map[string][]string{}
	err := fs.WalkDir(root, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && slices.Contains([]string{".git", "test", "testdata", "examples", "bin", "dist"}, entry.Name()):
			return fs.SkipDir
		case !strings.HasSuffix(name, ".go") || strings.HasSuffix(name, "_test.go"):
			return nil
		}
		source, err := fs.ReadFile(root, name)
		if err != nil {
			return err
		}
		file, err := parser.ParseFile(token.NewFileSet(), name, source, parser.ImportsOnly)
		if err != nil {
			return err
		}
		imports[name] = nil
		for _, spec := range file.Imports {
			imported, _ := strconv.Unquote(spec.Path.Value)
			imports[name] = append(imports[name], imported)
		}
		return nil
	})
	if err != nil || len(imports) == 0 {
		t.Fatalf("found %d files: %v", len(imports), err)
	}
	return imports
}
