//go:build linux

package containers

import (
	"strings"
	"testing"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

func TestOnlyRandomIDsAreShortened(t *testing.T) {
	for id, want := range map[string]string{
		"4f1c2a9be07d" + strings.Repeat("0", 52): "docker-4f1c2a9be07d",
		"agent-sandbox-1":                        "docker-agent-sandbox-1",
		"agent-sandbox-2":                        "docker-agent-sandbox-2",
		"20260101000001":                         "docker-20260101000001",
	} {
		if got := (container{Engine: spec.Docker, ID: id}).attachment(); got != want {
			t.Errorf("%s is attached as %s, want %s", id, got, want)
		}
	}
}
