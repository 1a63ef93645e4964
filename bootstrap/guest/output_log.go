//go:build linux

package guest

import (
	"slices"
	"sort"
	"sync"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/guest/wire"
)

const (
	// maxRuns bounds the switches between stdout and stderr that a log remembers.
	maxRuns = 8 << 10
	// exitReserve is room that followers must leave free while a command runs. It
	// takes what both pipes hold at the exit, so a stalled follower does not keep
	// others from learning of that exit.
	exitReserve = 4 * wire.MaxChunk
)

// outputLog keeps the end of a command's output. Offsets count the bytes of
// stdout and stderr together. A write waits rather than overwrite what a
// follower has not read.
type outputLog struct {
	mu      sync.Mutex
	changed sync.Cond

	// ring grows up to limit, and holds the byte at an offset at offset % limit.
	ring           []byte
	limit, reserve int64
	// start and end are the offsets between which output is kept.
	start, end int64
	runs       []run
	closed     bool
	followers  []*logReader
}

// run is where output of one kind begins.
type run struct {
	offset int64
	kind   wire.FrameType
}

func newOutputLog(detached bool) *outputLog {
	l := &outputLog{limit: 2 * wire.MaxChunk}
	if detached {
		l.limit, l.reserve = wire.OutputKept, exitReserve
	}
	l.changed.L = &l.mu
	return l
}

// logWriter writes one kind of output, at most wire.MaxChunk at a time.
type logWriter struct {
	log  *outputLog
	kind wire.FrameType
}

func (w logWriter) Write(data []byte) (int, error) {
	l := w.log
	l.mu.Lock()
	defer l.mu.Unlock()
	size := int64(len(data))
	for !l.hasRoomLocked(size) {
		l.changed.Wait()
	}
	l.start = l.startAfterLocked(size)
	if len(l.runs) == 0 || l.runs[len(l.runs)-1].kind != w.kind {
		l.runs = append(l.runs, run{l.end, w.kind})
	}
	for len(l.runs) > 1 && l.runs[1].offset <= l.start {
		l.runs = l.runs[1:]
	}
	if need := min(l.end+size, l.limit); int64(len(l.ring)) < need {
		l.ring = slices.Grow(l.ring, int(need)-len(l.ring))[:need]
	}
	copy(l.ring, data[copy(l.ring[l.end%l.limit:], data):])
	l.end += size
	l.changed.Broadcast()
	return len(data), nil
}

// startAfterLocked is what start becomes if size bytes are written.
func (l *outputLog) startAfterLocked(size int64) int64 {
	start := max(l.start, l.end+size-l.limit)
	if len(l.runs) >= maxRuns {
		start = max(start, l.runs[1].offset)
	}
	return start
}

func (l *outputLog) hasRoomLocked(size int64) bool {
	start := l.startAfterLocked(size + l.reserve)
	return !slices.ContainsFunc(l.followers, func(r *logReader) bool { return r.offset < start })
}

func (l *outputLog) update(change func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	change()
	l.changed.Broadcast()
}

func (l *outputLog) releaseReserve() { l.update(func() { l.reserve = 0 }) }

// close calls announce under the log's lock, so that readers and those whom it
// tells never disagree on whether the command has ended.
func (l *outputLog) close(announce func()) {
	l.update(func() {
		l.closed = true
		announce()
	})
}

// size is about the memory that a closed log holds.
func (l *outputLog) size() int { return cap(l.ring) + 16*cap(l.runs) }

// emptied returns a closed log as it is once all of its output has been dropped.
func (l *outputLog) emptied() *outputLog {
	return &outputLog{limit: l.limit, start: l.end, end: l.end, closed: true}
}

// logReader reads a log. One goroutine calls next, and any may call close.
type logReader struct {
	log    *outputLog
	follow bool
	buffer []byte
	// The log's lock guards these.
	offset int64
	closed bool
}

// reader starts at offset, or at the nearest byte that is kept. One that does
// not follow reads a copy, so it never holds up the command.
func (l *outputLog) reader(offset int64, follow bool) *logReader {
	l.mu.Lock()
	defer l.mu.Unlock()
	if offset == wire.FromNow {
		offset = l.end
	}
	r := &logReader{log: l, follow: follow, offset: min(max(offset, l.start), l.end)}
	switch {
	case l.closed:
	case follow:
		l.followers = append(l.followers, r)
	default:
		r.log = &outputLog{ring: slices.Clone(l.ring), limit: l.limit, start: l.start, end: l.end, runs: slices.Clone(l.runs)}
	}
	return r
}

// next returns output that is valid until the next call, and none at the end.
func (r *logReader) next() (wire.FrameType, []byte) {
	l := r.log
	l.mu.Lock()
	defer l.mu.Unlock()
	for r.offset == l.end && r.follow && !l.closed && !r.closed {
		l.changed.Wait()
	}
	if r.offset == l.end || r.closed {
		return 0, nil
	}
	stop := min(l.end, r.offset+wire.MaxChunk)
	later := sort.Search(len(l.runs), func(i int) bool { return l.runs[i].offset > r.offset })
	if later < len(l.runs) {
		stop = min(stop, l.runs[later].offset)
	}
	from := r.offset % l.limit
	r.buffer = append(r.buffer[:0], l.ring[from:min(from+stop-r.offset, l.limit)]...)
	r.offset += int64(len(r.buffer))
	l.changed.Broadcast()
	return l.runs[later-1].kind, r.buffer
}

// sawEnd says whether the reader has reached the end of a command that has ended.
func (r *logReader) sawEnd() bool {
	r.log.mu.Lock()
	defer r.log.mu.Unlock()
	return r.log.closed && r.offset == r.log.end
}

func (r *logReader) close() {
	r.log.update(func() {
		r.closed = true
		r.log.followers = slices.DeleteFunc(r.log.followers, func(other *logReader) bool { return other == r })
	})
}
