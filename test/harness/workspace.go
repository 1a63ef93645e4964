//go:build linux

package harness

import (
	"context"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	tfjson "github.com/hashicorp/terraform-json"

	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
)

// A Workspace is a folder in which a user runs Terraform. Nothing of this
// process's environment reaches it but PATH, the lab's CA and TF_LOG*.
type Workspace struct {
	Tool string // terraform or tofu
	Dir  string
	Home string   // starts empty
	Env  []string // as NAME=value; wins over the defaults
	// Context, if set, is asked at each run for a context whose end kills the tool.
	Context func() context.Context
}

// New returns an initialized workspace whose main.tf holds the given parts.
// The required_providers block is in a file of its own.
func New(t lab.T, parts ...string) *Workspace {
	t.Helper()
	w := NewEmpty(t)
	w.WriteFile(t, "versions.tf", RequiredProviders)
	w.Init(t)
	w.Write(t, parts...)
	return w
}

// NewEmpty returns a workspace with no files.
func NewEmpty(t lab.T) *Workspace {
	t.Helper()
	top, err := os.MkdirTemp("", "tf")
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(top) })
	w := &Workspace{Tool: Tool(t), Dir: filepath.Join(top, "work"), Home: filepath.Join(top, "home")}
	must(t, os.Mkdir(w.Dir, 0o755))
	must(t, os.Mkdir(w.Home, 0o700))
	return w
}

// Write replaces main.tf.
func (w *Workspace) Write(t lab.T, parts ...string) {
	t.Helper()
	w.WriteFile(t, "main.tf", strings.Join(parts, "\n"))
}

// WriteFile writes a private file, relative to Dir or, after "~/", to Home. It
// returns the file's path.
func (w *Workspace) WriteFile(t lab.T, name, content string) string {
	t.Helper()
	path := filepath.Join(w.Dir, name)
	if rest, ok := strings.CutPrefix(name, "~/"); ok {
		path = filepath.Join(w.Home, rest)
	}
	must(t, os.MkdirAll(filepath.Dir(path), 0o700))
	must(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

// Command prepares the tool with exactly these arguments.
func (w *Workspace) Command(t lab.T, args ...string) *exec.Cmd {
	t.Helper()
	ctx := context.Background()
	if w.Context != nil {
		ctx = w.Context()
	}
	cmd := exec.CommandContext(ctx, w.Tool, args...)
	cmd.Dir, cmd.Env = w.Dir, w.Environment(t)
	return cmd
}

// Environment returns all the variables that the tool gets.
func (w *Workspace) Environment(t lab.T) []string {
	t.Helper()
	env := slices.DeleteFunc(os.Environ(), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return !slices.Contains([]string{"PATH", "TMPDIR", "SSL_CERT_FILE"}, name) && !strings.HasPrefix(name, "TF_LOG")
	})
	env = append(env, "HOME="+w.Home, "TF_CLI_CONFIG_FILE="+CLIConfig(t), "TF_CLI_ARGS=-no-color", "TF_INPUT=0", "TF_IN_AUTOMATION=1", "CHECKPOINT_DISABLE=1")
	return append(env, w.Env...)
}

// Run runs the tool, which may fail.
func (w *Workspace) Run(t lab.T, args ...string) Result {
	t.Helper()
	return Result{lab.Capture(t, w.Command(t, args...))}
}

// Must runs the tool, and fails the test unless it succeeds.
func (w *Workspace) Must(t lab.T, args ...string) Result {
	t.Helper()
	result := w.Run(t, args...)
	if result.Code != 0 {
		t.Fatalf("%s: %s", strings.Join(args, " "), result)
	}
	return result
}

// Init must succeed.
func (w *Workspace) Init(t lab.T, args ...string) Result {
	t.Helper()
	return w.Must(t, append([]string{"init"}, args...)...)
}

// Plan runs with -detailed-exitcode: Code is 0 for an empty plan, 1 for an
// error and 2 for changes.
func (w *Workspace) Plan(t lab.T, args ...string) Result {
	t.Helper()
	return w.Run(t, append([]string{"plan", "-detailed-exitcode"}, args...)...)
}

// AssertEmptyPlan fails the test if a plan fails or has anything to do.
func (w *Workspace) AssertEmptyPlan(t lab.T) Result {
	t.Helper()
	result := w.Plan(t)
	if result.Code != 0 {
		t.Fatalf("the plan is not empty: %s", result)
	}
	return result
}

// Apply must succeed.
func (w *Workspace) Apply(t lab.T, args ...string) Result {
	t.Helper()
	return w.Must(t, append([]string{"apply", "-auto-approve"}, args...)...)
}

// ApplyFails must fail, and say all of the phrases.
func (w *Workspace) ApplyFails(t lab.T, phrases ...string) Result {
	t.Helper()
	return w.Run(t, "apply", "-auto-approve").expectFailure(t, phrases)
}

// PlanFails must fail, and say all of the phrases.
func (w *Workspace) PlanFails(t lab.T, phrases ...string) Result {
	t.Helper()
	return w.Run(t, "plan").expectFailure(t, phrases)
}

// Destroy must succeed.
func (w *Workspace) Destroy(t lab.T, args ...string) Result {
	t.Helper()
	return w.Must(t, append([]string{"destroy", "-auto-approve"}, args...)...)
}

// Import must succeed.
func (w *Workspace) Import(t lab.T, address, id string) Result {
	t.Helper()
	return w.Must(t, "import", address, id)
}

// Output decodes one of the root module's outputs.
func (w *Workspace) Output(t lab.T, name string, into any) {
	t.Helper()
	must(t, json.Unmarshal([]byte(w.Must(t, "output", "-json", name).Stdout), into))
}

// ShowPlan decodes a plan that was saved with -out.
func (w *Workspace) ShowPlan(t lab.T, file string) *tfjson.Plan {
	t.Helper()
	plan := &tfjson.Plan{}
	must(t, json.Unmarshal([]byte(w.Must(t, "show", "-json", file).Stdout), plan))
	return plan
}
