//go:build linux

package engines_test

import (
	"fmt"
	"os/exec"
	"path/filepath"

	"github.com/sandfleet/terraform-provider-sandfleet/test/cache"
	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
)

const buildModestShim = `
cp -r "$(go mod download -json gvisor.dev/gvisor@` + lab.OldGVisorSource + ` | sed -n 's/^\t"Dir": "\(.*\)",$/\1/p')" source
chmod -R u+w source
sed -i 's/oomScoreMaxKillable = -999/oomScoreMaxKillable = 0/' source/pkg/shim/v1/service.go
CGO_ENABLED=0 go -C source build -trimpath -buildvcs=false -o ../shim ./shim
rm -r source`

// modestShim is gVisor's shim, except that it does not ask to be spared by the
// OOM killer. Root in a container usually lacks the capability for that, and
// the shim then refuses to start.
func modestShim() (string, error) {
	dir, err := cache.Dir(cache.Key("gvisor-shim", buildModestShim), func(staging string) error {
		build := exec.Command("sh", "-ec", buildModestShim)
		build.Dir = staging
		if said, err := build.CombinedOutput(); err != nil {
			return fmt.Errorf("build gVisor's shim: %w: %s", err, said)
		}
		return nil
	})
	return filepath.Join(dir, "shim"), err
}
