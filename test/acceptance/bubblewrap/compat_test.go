//go:build linux

package bubblewrap_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"testing"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/store"
	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
	"github.com/sandfleet/terraform-provider-sandfleet/test/suite"
)

// The sample is the disk of a snapshot in format 1, and never changes. The
// records of a snapshot name one host's bundles, so those of a fresh one are used.
const (
	sampleDisk = "testdata/format1.ext4.gz"
	sampleSum  = `{"size": 33554432, "crc32c": 4074107799}`
)

func testReleasedSnapshot(t *testing.T, target suite.Target, host *lab.Host) {
	id := host.Run(t, "box=$(sandfleet create bare) && sandfleet snapshot create $box --files-only --name released && sandfleet kill $box")
	dir := "/var/lib/sandfleet/snapshots/saved/" + id
	disk, err := os.ReadFile(sampleDisk)
	if err != nil {
		t.Fatal(err)
	}
	host.WriteFile(t, dir+"/machine/scratch.ext4.gz", string(disk), 0o644)
	host.Run(t, "gunzip -f "+dir+"/machine/scratch.ext4.gz")
	var record map[string]any
	recordFile := host.Path(filepath.Join(dir, "snapshot.json"))
	if err := store.ReadJSON(recordFile, &record); err != nil {
		t.Fatal(err)
	}
	record["files"].(map[string]any)["scratch.ext4"] = json.RawMessage(sampleSum)
	if err := store.WriteJSON(recordFile, record, 0o600); err != nil {
		t.Fatal(err)
	}

	target.Script(t, `box=$(create bare --from released)
prints 'kept 1000:2000 640' sandfleet exec "$box" -- sh -c 'echo $(cat /work/link) $(stat -c "%u:%g %a" /work/file)'
exits 1 sandfleet exec "$box" -- test -e /greeting
sandfleet snapshot rm released`)
}
