//go:build linux

package bubblewrap

import (
	"slices"
	"strings"
	"testing"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/store"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

func TestStoredRecordOpensWhole(t *testing.T) {
	var record spec.Record
	if err := store.ReadJSON("testdata/format1.json", &record); err != nil {
		t.Fatal(err)
	}
	settings, err := spec.Decode[spec.Bubblewrap](record) // which refuses a field that it has lost
	if err != nil || !strings.HasSuffix(record.Outputs[outputProgram], "/bwrap") {
		t.Fatalf("got the outputs %v and %v", record.Outputs, err)
	}
	if traits := (&process{settings: settings}).Traits().SharedKernel; traits.AppArmorProfile != "sandbox" || !strings.Contains(traits.SELinuxLabel, "container_t") {
		t.Errorf("the init would be told %+v", traits)
	}
	if !slices.Contains(arguments(settings), "system_u:object_r:container_file_t:s0") {
		t.Errorf("bwrap would get no label for its files: %q", arguments(settings))
	}
}
