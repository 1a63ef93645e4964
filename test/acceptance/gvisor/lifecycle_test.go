//go:build linux

package gvisor_test

import (
	"fmt"
	"regexp"
	"runtime"
	"testing"

	"github.com/hashicorp/terraform-plugin-testing/helper/resource"
	"github.com/hashicorp/terraform-plugin-testing/plancheck"
	"github.com/hashicorp/terraform-plugin-testing/terraform"

	"github.com/sandfleet/terraform-provider-sandfleet/test/harness"
	"github.com/sandfleet/terraform-provider-sandfleet/test/harness/plugintest"
	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
)

func TestLifeCycle(t *testing.T) {
	t.Parallel()
	host, mirror := lab.NewHost(t), lab.NewMirror(t)
	base := harness.Provider(t) + harness.Pool([]*lab.Host{host})
	ready := resource.TestCheckResourceAttr(address, "status.a.state", "ready")
	pinned := func(file string) resource.TestCheckFunc {
		return resource.TestMatchResourceAttr(address, "checksums."+runtime.GOARCH+"/"+file, regexp.MustCompile(`^sha512:[0-9a-f]{128}$`))
	}
	inPlace := resource.ConfigPlanChecks{PreApply: []plancheck.PlanCheck{plancheck.ExpectResourceAction(address, plancheck.ResourceActionUpdate)}}
	forget := fmt.Sprintf("removed {\n  from = %s\n  lifecycle { destroy = false }\n}\n", address)
	adopt := fmt.Sprintf("import {\n  to = %s\n  id = \"gvisor\"\n}\n", address)
	var downloads int

	plugintest.Run(t, resource.TestCase{Steps: []resource.TestStep{
		{
			Config: base + byVersion(mirror, lab.GVisorLooseVersion),
			Check:  resource.ComposeTestCheckFunc(ready, pinned(lab.Runsc), pinned(lab.Shim), resource.TestCheckResourceAttr(address, "name", "gvisor")),
		},
		{
			Config:           base + byVersion(mirror, lab.GVisorVersion),
			ConfigPlanChecks: inPlace,
			Check:            resource.ComposeTestCheckFunc(ready, pinned(lab.GVisorZstd), resource.TestCheckResourceAttr(address, "checksums.%", "1")),
		},
		{Config: base + forget},
		{
			PreConfig:        func() { downloads = len(mirror.Requests("")) - len(mirror.Requests(".sha512")) },
			Config:           base + adopt + byVersion(mirror, lab.GVisorVersion),
			ConfigPlanChecks: inPlace,
			Check: resource.ComposeTestCheckFunc(ready, func(*terraform.State) error {
				if now := len(mirror.Requests("")) - len(mirror.Requests(".sha512")); now != downloads {
					return fmt.Errorf("the import downloaded %d files", now-downloads)
				}
				return nil
			}),
		},
	}})
	host.AssertClean(t)
}
