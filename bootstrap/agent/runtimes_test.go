//go:build linux

package agent

import (
	"maps"
	"slices"
	"testing"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

func TestEveryRuntimeHasItsCode(t *testing.T) {
	listed, built := slices.Sorted(slices.Values(spec.RuntimeKinds())), slices.Sorted(maps.Keys(runtimes))
	if !slices.Equal(listed, built) {
		t.Errorf("the table of runtimes lists %v, and the agent has code for %v", listed, built)
	}
}
