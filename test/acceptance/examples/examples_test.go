//go:build linux

// Package examples_test validates every configuration under examples/.
package examples_test

import (
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclwrite"

	"github.com/sandfleet/terraform-provider-sandfleet/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

func TestExamplesAreValid(t *testing.T) {
	// Examples refer to modules by relative paths, so both trees are copied.
	tf := harness.NewEmpty(t)
	examples := map[string]string{}
	for _, tree := range []string{"examples", "modules"} {
		for name, text := range terraformFiles(t, tree) {
			tf.WriteFile(t, name, text)
			if tree == "examples" {
				examples[filepath.Dir(name)] += text + "\n"
			}
		}
	}
	if examples["examples/quickstart"] == "" {
		t.Fatalf("found only %v", slices.Collect(maps.Keys(examples)))
	}
	delete(examples, "examples/kubernetes") // it needs the Kubernetes provider, and `make test-kubernetes` applies it
	documented := map[string]string{}
	for _, dir := range slices.Sorted(maps.Keys(examples)) {
		if strings.HasPrefix(dir, "examples/resources/") {
			for address, block := range blocks(t, examples[dir]) {
				if strings.HasPrefix(address, filepath.Base(dir)+".") {
					documented[address] = block
				}
			}
		}
	}

	for dir, text := range examples {
		t.Run(strings.TrimPrefix(dir, "examples/"), func(t *testing.T) {
			t.Parallel()
			if !strings.Contains(text, "required_providers") {
				tf.WriteFile(t, dir+"/context.tf", harness.RequiredProviders+borrow(t, text, documented))
			}
			tf.Must(t, "-chdir="+dir, "init", "-backend=false")
			if result := tf.Must(t, "-chdir="+dir, "validate"); result.Says("Warning:") {
				t.Errorf("%s", result)
			}
		})
	}
}

func terraformFiles(t *testing.T, tree string) map[string]string {
	t.Helper()
	root, files := os.DirFS(harness.Root(t)), map[string]string{}
	err := fs.WalkDir(root, tree, func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil || entry.IsDir() && entry.Name() == ".terraform":
			return fs.SkipDir
		case !strings.HasSuffix(name, ".tf") && !strings.HasSuffix(name, ".tftpl"):
			return nil
		}
		data, err := fs.ReadFile(root, name)
		files[name] = string(data)
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return files
}

// blocks returns the resources that a configuration declares, by address.
func blocks(t *testing.T, text string) map[string]string {
	t.Helper()
	file, diagnostics := hclwrite.ParseConfig([]byte(text), "example.tf", hcl.InitialPos)
	if diagnostics.HasErrors() {
		t.Fatal(diagnostics)
	}
	found := map[string]string{}
	for _, block := range file.Body().Blocks() {
		if block.Type() == "resource" {
			found[strings.Join(block.Labels(), ".")] = string(block.BuildTokens(nil).Bytes())
		}
	}
	return found
}

var reference = regexp.MustCompile(`sandfleet_\w+\.\w+`)

// borrow completes a reference page's example with the resources that it uses,
// as their own pages show them. So the pages must also agree with each other.
func borrow(t *testing.T, text string, documented map[string]string) string {
	t.Helper()
	declared, borrowed := blocks(t, text), ""
	for pending := reference.FindAllString(text, -1); len(pending) > 0; pending = pending[1:] {
		if block := documented[pending[0]]; block != "" && declared[pending[0]] == "" {
			declared[pending[0]] = block
			borrowed += "\n" + block
			pending = append(pending, reference.FindAllString(block, -1)...)
		}
	}
	return borrowed
}
