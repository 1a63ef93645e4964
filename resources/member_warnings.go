package resources

import (
	"fmt"
	"strings"

	"github.com/hashicorp/terraform-plugin-framework/diag"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/fleet"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// warnOfHosts passes on the hosts' warnings about this version of a resource, such as
// limits that can never fit. It uses only the reports that have been read.
func warnOfHosts(f *fleet.Fleet, pool fleet.Pool, ref spec.Ref, diags *diag.Diagnostics) {
	warnings := fleet.Failures{}
	for name := range pool.Hosts {
		report := f.Host(pool, name).Seen()
		if report == nil {
			continue
		}
		if object, _ := report.Find(ref.Kind, ref.Name); object.Ref == ref && len(object.Warnings) > 0 {
			warnings[name] = &spec.Failure{Cause: spec.Printable(strings.Join(object.Warnings, "; "))}
		}
	}
	if fresh := f.Unreported(ref.Label(), pool, warnings); len(fresh) > 0 {
		diags.AddWarning(fmt.Sprintf("The %s will not work as written on %s", ref.Label(), countHosts(len(fresh))), fresh.String())
	}
}
