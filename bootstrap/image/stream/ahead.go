package stream

import "io"

// A stage may run 16 MiB ahead, which rides out a run of small files or a slow write.
const (
	chunkSize = 256 << 10
	chunks    = 64
)

// ReadAhead reads r in a goroutine of its own, so that producing bytes and consuming them
// use two cores. Close returns once r is no longer being read, and does not close it.
func ReadAhead(r io.Reader) io.ReadCloser {
	a := &ahead{full: make(chan []byte, chunks), empty: make(chan []byte, chunks), stop: make(chan struct{})}
	go a.fill(r)
	return a
}

type ahead struct {
	full, empty chan []byte
	stop        chan struct{}
	err         error // may be read once full is closed

	chunk, unread []byte
}

func (a *ahead) fill(r io.Reader) {
	defer close(a.full)
	for made := 0; a.err == nil; {
		if len(a.empty) == 0 && made < chunks {
			a.empty <- make([]byte, chunkSize)
			made++
		}
		select {
		case <-a.stop:
			a.err = io.ErrClosedPipe
		case chunk := <-a.empty:
			// io.ReadFull would make a truncated stream's error look like a short last chunk.
			var size, n int
			for size < len(chunk) && a.err == nil {
				n, a.err = r.Read(chunk[size:])
				size += n
			}
			a.full <- chunk[:size]
		}
	}
}

func (a *ahead) Read(p []byte) (int, error) {
	for len(a.unread) == 0 {
		if a.chunk != nil {
			a.empty <- a.chunk[:chunkSize]
		}
		if a.chunk = <-a.full; a.chunk == nil {
			return 0, a.err
		}
		a.unread = a.chunk
	}
	n := copy(p, a.unread)
	a.unread = a.unread[n:]
	return n, nil
}

func (a *ahead) Close() error {
	close(a.stop)
	for range a.full { // waits for fill to end
	}
	return nil
}
