//go:build linux

package harness

import (
	"strings"

	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
)

// Result is how a run of the tool ended.
type Result struct{ lab.Result }

// Text returns both outputs on one line, since Terraform wraps its messages.
func (r Result) Text() string { return unwrap(r.Stdout + " " + r.Stderr) }

// Says reports whether the output holds a phrase, however it was wrapped.
func (r Result) Says(phrase string) bool { return strings.Contains(r.Text(), unwrap(phrase)) }

// AssertSays fails the test for each phrase that the output lacks.
func (r Result) AssertSays(t lab.T, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if !r.Says(phrase) {
			t.Errorf("the output does not say %q: %s", phrase, r)
		}
	}
}

func (r Result) expectFailure(t lab.T, phrases []string) Result {
	t.Helper()
	if r.Code != 1 {
		t.Fatalf("want an error, got %s", r)
	}
	r.AssertSays(t, phrases...)
	return r
}

func unwrap(text string) string { return strings.Join(strings.Fields(text), " ") }
