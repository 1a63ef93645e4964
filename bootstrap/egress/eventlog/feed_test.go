//go:build linux

package eventlog

import (
	"os"
	"testing"
)

func TestAFeedGetsEachEventOnceOrCountsIt(t *testing.T) {
	feeds := t.TempDir()
	w, err := NewWriter(t.TempDir(), feeds, 64<<10) // the shared log turns over many times
	if err != nil {
		t.Fatal(err)
	}
	feed, err := CreateFeed(feeds, "mine", os.Getuid())
	if err != nil {
		t.Fatal(err)
	}
	defer feed.Close()
	const overflowing = 12_000
	for _, written := range []uint64{1000, 0, overflowing, 1000} {
		for range written {
			w.Write(Event{Sandbox: "mine", Kind: Lookup, Name: "a.example.com"})
		}
		w.Write(Event{Sandbox: "theirs", Kind: Lookup})
		var read uint64
		if err := feed.Read(func(Event) error { read++; return nil }); err != nil {
			t.Fatal(err)
		}
		if lost := w.TakeUnfed("mine"); read+lost != written || lost > 0 != (written == overflowing) {
			t.Errorf("of %d events, %d were read and %d counted as lost", written, read, lost)
		}
	}
}
