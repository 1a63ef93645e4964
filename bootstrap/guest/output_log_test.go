//go:build linux

package guest

import (
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/guest/wire"
	_ "github.com/sandfleet/terraform-provider-sandfleet/test/seeded"
)

// A log gives back exactly the end of what was written, each byte with its kind.
func TestOutputLogKeepsTheEnd(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		log := newOutputLog(false)
		log.limit = 16
		var all [][2]byte
		for _, size := range rapid.SliceOf(rapid.IntRange(1, 8)).Draw(t, "sizes") {
			kind := rapid.SampledFrom([]wire.FrameType{wire.FrameStdout, wire.FrameStderr}).Draw(t, "kind")
			var data []byte
			for range size {
				data, all = append(data, byte(len(all))), append(all, [2]byte{byte(kind), byte(len(all))})
			}
			_, _ = logWriter{log, kind}.Write(data)
		}
		offset := rapid.IntRange(0, len(all)).Draw(t, "offset")
		var got [][2]byte
		reader := log.reader(int64(offset), false)
		for kind, data := reader.next(); len(data) > 0; kind, data = reader.next() {
			for _, b := range data {
				got = append(got, [2]byte{byte(kind), b})
			}
		}
		if want := all[max(offset, len(all)-16):]; !slices.Equal(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
	})
}

func TestOutputLogBoundsItsRuns(t *testing.T) {
	log := newOutputLog(true)
	for i := range 3 * maxRuns {
		_, _ = logWriter{log, wire.FrameStdout + wire.FrameType(i%2)}.Write([]byte{0})
	}
	if kept := log.end - log.reader(0, false).offset; len(log.runs) > maxRuns || kept != int64(len(log.runs)) {
		t.Errorf("%d runs for %d bytes", len(log.runs), kept)
	}
}
