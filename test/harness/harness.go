//go:build linux

// Package harness runs real Terraform or OpenTofu, with the provider as users
// get it: a binary with its agent inside, installed from a filesystem mirror.
//
//	func TestMain(m *testing.M) { harness.Main(m) }
//
//	func TestPool(t *testing.T) {
//		tf := harness.New(t, harness.Provider(t), harness.Pool(lab.NewHosts(t, 2)))
//		tf.Apply(t)
//		tf.AssertEmptyPlan(t)
//	}
//
// SANDFLEET_TEST_TOOL picks the program: terraform, tofu or a path.
package harness

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
)

// Main hands these to the process that runs the tests.
const (
	toolVariable  = "SANDFLEET_TEST_TOOL"
	buildVariable = "SANDFLEET_TEST_BUILD"
	rootVariable  = "SANDFLEET_TEST_ROOT"
)

// Main builds the provider, unless these sources were built before, and then
// calls [lab.Main].
func Main(m lab.Runner, parts ...lab.Part) {
	if !lab.Entered() {
		if err := Prepare(parts...); err != nil {
			fmt.Fprintln(os.Stderr, "harness:", err)
			os.Exit(1)
		}
	}
	lab.Main(m, parts...)
}

// Benchmarking says whether benchmarks were asked for. Without that, the TestMain
// of a package that has only benchmarks should install nothing.
func Benchmarking() bool {
	flag.Parse()
	return flag.Lookup("test.bench").Value.String() != ""
}

// Prepare does the slow part of [Main], all at once.
func Prepare(parts ...lab.Part) error {
	out, err := exec.Command("go", "env", "GOMOD").Output()
	if err != nil {
		return fmt.Errorf("find the module: %w", err)
	}
	root := filepath.Dir(strings.TrimSpace(string(out)))
	var group errgroup.Group
	export := func(variable string, value func(root string) (string, error)) {
		group.Go(func() error {
			text, err := value(root)
			if err != nil {
				return err
			}
			return os.Setenv(variable, text)
		})
	}
	export(buildVariable, build)
	export(toolVariable, findTool)
	if os.Geteuid() == 0 {
		group.Go(func() error { return lab.Prepare(parts...) })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return os.Setenv(rootVariable, root)
}

func findTool(root string) (string, error) {
	name := os.Getenv(toolVariable)
	if strings.Contains(name, "/") {
		return filepath.Abs(name)
	}
	if name == "" {
		name = "terraform-or-tofu"
	}
	return InstallTool(root, name)
}

// InstallTool returns the path of one of the programs that scripts/tool knows,
// and installs it first if need be. It needs the machine's network.
func InstallTool(root, name string) (string, error) {
	cmd := exec.Command(filepath.Join(root, "scripts/tool"), name)
	cmd.Stderr = os.Stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("find or install %s: %w", name, err)
	}
	return strings.TrimSpace(string(out)), nil
}

// Root returns the checkout's top directory.
func Root(t lab.T) string {
	t.Helper()
	return exported(t, rootVariable)
}

// Tool returns the path of terraform or tofu.
func Tool(t lab.T) string {
	t.Helper()
	return exported(t, toolVariable)
}

// Agent returns the path of the sandfleet command that the provider delivers.
func Agent(t lab.T) string {
	t.Helper()
	return filepath.Join(exported(t, buildVariable), agentName)
}

// CLIConfig returns a file for TF_CLI_CONFIG_FILE that finds the provider.
func CLIConfig(t lab.T) string {
	t.Helper()
	return filepath.Join(exported(t, buildVariable), cliConfigName)
}

// ProviderMirror returns the filesystem mirror that holds the provider.
func ProviderMirror(t lab.T) string {
	t.Helper()
	return filepath.Join(exported(t, buildVariable), "mirror")
}

// noteSources reads the sources while tests run. That is how "go test" learns
// that a cached result depends on them, since the test binary does not.
var noteSources = sync.OnceValues(func() (string, error) { return hashSources(os.Getenv(rootVariable)) })

func exported(t lab.T, variable string) string {
	t.Helper()
	if os.Getenv(rootVariable) == "" {
		t.Fatalf("this test needs the provider: call harness.Main from TestMain")
	}
	_, err := noteSources()
	must(t, err)
	return os.Getenv(variable)
}

func must(t lab.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("harness: %v", err)
	}
}
