//go:build linux

package events

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/layout"
	"github.com/sandfleet/terraform-provider-sandfleet/test/layouttest"
)

func newLog(t *testing.T, content []byte) {
	layouttest.Root(t)
	t.Setenv("JOURNAL_STREAM", "")
	if err := os.MkdirAll(layout.Data+"/events", 0o700); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(currentFile(), content, 0o600); err != nil {
		t.Fatal(err)
	}
}

func readAll(t *testing.T) (all []Event) {
	if err := Read(t.Context(), false, func(e Event) error { all = append(all, e); return nil }); err != nil {
		t.Fatal(err)
	}
	return all
}

// The sample is of a released format, and must never change.
func TestSampleOpensWhole(t *testing.T) {
	sample, err := os.ReadFile("testdata/format1.jsonl")
	if err != nil {
		t.Fatal(err)
	}
	newLog(t, sample)
	var again strings.Builder
	for _, e := range readAll(t) {
		_ = json.NewEncoder(&again).Encode(e)
	}
	if again.String() != string(sample) {
		t.Errorf("the sample reads as:\n%s", &again)
	}
}

func TestTornLineCostsNoOtherEvent(t *testing.T) {
	newLog(t, []byte(`{"format":1,"kind":"sta`))
	Record(Event{Kind: Run, Command: []string{"echo", "\x1b[2J\n", strings.Repeat("x", 1<<20), "more"}})
	all := readAll(t)
	if len(all) != 1 || len(all[0].Command) != 3 || len(all[0].Command[2]) > maxCommandBytes || strings.ContainsAny(all[0].Detail(), "\x1b\n") {
		t.Errorf("the log has %.200v", all)
	}
}

func TestLogIsBoundedAndAFollowerMissesNothing(t *testing.T) {
	newLog(t, nil)
	const writers, each, rounds = 4, 50, 7
	labels := map[string]string{"filler": strings.Repeat("x", 16<<10)}
	ctx, cancel := context.WithCancel(t.Context())
	followed, ended := make(chan string, writers*each), make(chan error)
	go func() { ended <- Read(ctx, true, func(e Event) error { followed <- e.Name; return nil }) }()
	seen := map[string]bool{}
	for round := range rounds {
		var group sync.WaitGroup
		for writer := range writers {
			group.Go(func() {
				for i := range each {
					Record(Event{Kind: Start, Name: strconv.Itoa((round*writers+writer)*each + i), Labels: labels})
				}
			})
		}
		group.Wait()
		for range writers * each {
			seen[<-followed] = true
		}
	}
	cancel()
	if err := <-ended; err != nil || len(seen) != rounds*writers*each {
		t.Errorf("the follower saw %d events: %v", len(seen), err)
	}
	files, _ := filepath.Glob(layout.Data + "/events/*")
	for _, file := range files {
		if info, err := os.Stat(file); err != nil || info.Size() > maxFileBytes+1<<20 || len(files) > 2 {
			t.Errorf("the log has %v, and one is too large: %v", files, err)
		}
	}
	if kept := len(readAll(t)); kept >= len(seen) || kept < maxFileBytes/(17<<10) {
		t.Errorf("%d of %d events are kept", kept, len(seen))
	}
}
