//go:build linux

package eventlog

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"
)

func newWriter(t *testing.T, dir string, limit int64) *Writer {
	t.Helper()
	w, err := NewWriter(dir, t.TempDir(), limit)
	if err != nil {
		t.Fatal(err)
	}
	return w
}

func TestLogIsBoundedAndCountsWhatItDrops(t *testing.T) {
	const limit, written = 8 << 10, 500
	dir := t.TempDir()
	for run := range 2 {
		w := newWriter(t, dir, limit)
		for i := range written / 2 {
			w.Write(Event{Policy: "p", Kind: Connection, Verdict: Refused, Port: uint16(run*written/2 + i + 1)})
		}
		if err := w.Close(); err != nil {
			t.Fatal(err)
		}
	}
	var size int64
	for _, name := range []string{currentFile, previousFile} {
		info, err := os.Stat(filepath.Join(dir, name))
		if err != nil {
			t.Fatal(err)
		}
		size += info.Size()
	}
	counters, err := ReadCounters(dir)
	if err != nil || size > limit || counters.Policies["p"].Refused != written {
		t.Fatalf("%d bytes, %+v, %v", size, counters, err)
	}
	last := uint16(counters.Expired)
	err = Read(t.Context(), dir, Query{}, func(e Event) error {
		if last++; e.Port != last {
			t.Errorf("got event %d, want %d", e.Port, last)
		}
		return nil
	})
	if err != nil || last != written {
		t.Errorf("the log ends at %d: %v", last, err)
	}
}

func TestFollowCrossesTurnOvers(t *testing.T) {
	dir, done := t.TempDir(), errors.New("done")
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	w := newWriter(t, dir, 1<<10)
	defer w.Close()
	write := func(port uint16) {
		w.Write(Event{Sandbox: "box2"})
		w.Write(Event{Sandbox: "box", Port: port})
	}
	write(1)
	err := Read(ctx, dir, Query{Sandbox: "box", Follow: true}, func(e Event) error {
		if e.Port == 8 {
			return done
		}
		write(e.Port + 1)
		return nil
	})
	if !errors.Is(err, done) {
		t.Errorf("lost the thread: %v", err)
	}
}
