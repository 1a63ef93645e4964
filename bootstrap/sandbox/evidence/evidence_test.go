//go:build linux

package evidence

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/runtimes/machine"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func record(t *testing.T, secret string, events ...machine.Event) Report {
	t.Helper()
	store := Store{Dir: t.TempDir()}
	recorder, err := store.Create(Header{ID: "a"}, [][]byte{[]byte(secret)})
	must(t, err)
	for _, event := range events {
		recorder.Record(event)
	}
	must(t, recorder.Close("done"))
	_, file, err := store.Open("a")
	must(t, err)
	defer file.Close()
	report, err := Read(file)
	must(t, err)
	return report
}

func TestEveryEventIsKeptOrCounted(t *testing.T) {
	const flood = 5000
	var events []machine.Event
	for range flood {
		events = append(events, machine.Event{Kind: machine.EventOpen, Path: strings.Repeat("x", 5000)})
	}
	longest := machine.Event{Kind: machine.EventExec, Args: strings.Fields(strings.Repeat(strings.Repeat("\x01", 2000)+" ", 100))}
	report := record(t, "", append(events, longest, machine.Event{Kind: machine.EventDropped, Count: 7})...)
	kept := map[machine.EventKind]uint64{}
	for _, event := range report.Events {
		kept[event.Kind]++
	}
	if opens := kept[machine.EventOpen]; opens == flood || opens+report.Dropped != flood+7 || kept[machine.EventExec] != 1 || !report.Ended {
		t.Errorf("kept %v, dropped %d, ended %t", kept, report.Dropped, report.Ended)
	}
}

func TestSecretsAreBlanked(t *testing.T) {
	long := strings.Repeat("0123456789", 10)
	report := record(t, "first-line\r\n"+long+"\n1\n", machine.Event{Kind: machine.EventExec, Args: []string{"Bearer first-line", long, "x" + long[:70] + machine.Truncated, "1"}})
	if diff := cmp.Diff([]string{"Bearer [secret]", "[secret]", "x[secret]" + machine.Truncated, "1"}, report.Events[0].Args); diff != "" {
		t.Error(diff)
	}
}

func TestReadOrdersEventsAndCountsTornLines(t *testing.T) {
	report, err := Read(strings.NewReader(`{"format":1}
{"time":"2026-01-01T00:00:02Z","kind":"exec"}
{"time":"2026-01-01T00:00:01Z","kind":"egress"}
{"time":"2026-01`))
	if err != nil || report.Events[0].Kind != machine.EventEgress || report.Dropped != 1 || report.Ended {
		t.Errorf("got %+v, %v", report, err)
	}
}

func TestPruneDeletesTheOldestThatHaveEnded(t *testing.T) {
	for name, store := range map[string]Store{"bytes": {MaxBytes: 25, MaxFiles: 9}, "files": {MaxBytes: 999, MaxFiles: 2}} {
		store.Dir = t.TempDir()
		for age, id := range []string{"a", "b", "c", "running"} {
			path, then := filepath.Join(store.Dir, id+suffix), time.Now().Add(-time.Duration(age)*time.Hour)
			must(t, os.WriteFile(path, make([]byte, 10), 0o600))
			must(t, os.Chtimes(path, then, then))
		}
		must(t, store.Prune(func(id string) bool { return id == "running" }))
		var left []string
		for _, info := range store.newestFirst() {
			left = append(left, info.Name())
		}
		if diff := cmp.Diff([]string{"a.jsonl", "b.jsonl", "running.jsonl"}, left); diff != "" {
			t.Errorf("bounded by %s: %s", name, diff)
		}
	}
}
