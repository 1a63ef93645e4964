//go:build linux

package snapshot

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/layout"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/store"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/control"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/ledger"
	"github.com/sandfleet/terraform-provider-sandfleet/test/layouttest"
)

const id = "0123456789ab"

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// stage has a file with a hole between two words, and needs a bundle.
func stage(t *testing.T) Record {
	layouttest.Root(t)
	r := Record{Snapshot: control.Snapshot{ID: id, Name: "work"}, Entry: ledger.Entry{ID: id, Claim: &control.Claim{}}}
	r.Entry.Recipe.ImageDir = filepath.Join(layout.Images, "image")
	must(t, os.MkdirAll(r.Entry.Recipe.ImageDir, 0o755))
	dir, err := Stage(id)
	must(t, err)
	writeAt(t, filepath.Join(dir, "memory"), "first", 0)
	writeAt(t, filepath.Join(dir, "memory"), "last", 1<<20)
	must(t, r.Seal())
	return r
}

func writeAt(t *testing.T, path, text string, offset int64) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o600)
	must(t, err)
	defer file.Close()
	_, err = file.WriteAt([]byte(text), offset)
	must(t, err)
}

func TestDamageIsFound(t *testing.T) {
	for name, c := range map[string]struct {
		change func(t *testing.T, memory string)
		want   string
	}{
		"a copy without holes": {func(t *testing.T, memory string) { writeAt(t, memory, strings.Repeat("\x00", 1<<19), 100) }, ""},
		"a changed byte":       {func(t *testing.T, memory string) { writeAt(t, memory, "F", 0) }, "memory has changed"},
		"a byte in a hole":     {func(t *testing.T, memory string) { writeAt(t, memory, "x", 1<<19) }, "memory has changed"},
		"a cut file":           {func(t *testing.T, memory string) { must(t, os.Truncate(memory, 1<<20)) }, "memory has changed"},
		"a longer file":        {func(t *testing.T, memory string) { must(t, os.Truncate(memory, 2<<20)) }, "memory has changed"},
		"a missing file":       {func(t *testing.T, memory string) { must(t, os.Remove(memory)) }, "no such file"},
		"a cut record": {func(t *testing.T, memory string) {
			must(t, os.Truncate(filepath.Join(memory, "../..", recordFile), 20))
		}, recordFile},
	} {
		t.Run(name, func(t *testing.T) {
			r := stage(t)
			sum := r.Files["memory"]
			sum.Stamp = "of an earlier boot"
			r.Files["memory"] = sum
			must(t, Paused.Commit(r))
			c.change(t, filepath.Join(Paused.dir(id), machineDir, "memory"))
			_, _, release, err := Paused.Open(id)
			if err == nil {
				release()
			}
			if (err == nil) != (c.want == "") || err != nil && (!strings.Contains(err.Error(), c.want) || !strings.Contains(err.Error(), id)) {
				t.Errorf("got %v, want %q", err, c.want)
			}
		})
	}
}

func TestOnlyACommittedSnapshotLastsAndKeepsItsImage(t *testing.T) {
	r := stage(t)
	imageKept := func() bool {
		must(t, store.Collect(layout.Images))
		_, err := os.Stat(r.Entry.Recipe.ImageDir)
		return err == nil
	}
	must(t, Saved.Commit(r))
	_, err := Stage(id)
	must(t, err)
	must(t, Sweep())
	if !imageKept() || len(Saved.All()) != 1 || Kind(stagingDir).Has(id) {
		t.Fatalf("after a sweep there are %v, and staged %v", Saved.All(), Kind(stagingDir).IDs())
	}
	must(t, Saved.Remove(id))
	must(t, Sweep())
	if imageKept() || Saved.Has(id) {
		t.Error("a removed snapshot, or its image, is still there")
	}
}

// The sample never changes. Its machine directory stands for a driver's files,
// whose own format has a sample in package machine.
func TestFormat1OpensWhole(t *testing.T) {
	layouttest.Root(t)
	must(t, os.CopyFS(Paused.dir(id), os.DirFS("testdata/format1")))
	r, _, release, err := Paused.Open(id)
	must(t, err)
	release()

	stored, err := os.ReadFile("testdata/format1/" + recordFile)
	must(t, err)
	kept, err := json.Marshal(r)
	must(t, err)
	var want, got any
	must(t, errors.Join(json.Unmarshal(stored, &want), json.Unmarshal(kept, &got)))
	if !reflect.DeepEqual(got, want) {
		t.Errorf("the record was read as %s", kept)
	}
}
