package resources

import (
	"testing"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

func TestTenantsAreSummedOverHosts(t *testing.T) {
	search := spec.TenantLoad{Running: 2, Reserved: spec.Shape{MilliCPUs: 100, MemoryMiB: 64, DiskMiB: 16}}
	counts := newSandboxCounts()
	for range 3 {
		counts.add(spec.Load{Tenants: map[string]spec.TenantLoad{"search": search, "": search, "\x1b[2J": search}})
	}
	if want := (tenantCounts{6, amounts{0.3, 192, 48}}); len(counts.Tenants) != 1 || counts.Tenants["search"] != want {
		t.Errorf("got %+v, want only search, with %+v", counts.Tenants, want)
	}
}
