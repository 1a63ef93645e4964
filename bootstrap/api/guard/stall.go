package guard

import (
	"io"
	"net/http"
	"sync"
	"time"
)

// StallTimeout is how long a client may send or accept no byte of a transfer. A
// transfer that moves may take as long as it needs.
const StallTimeout = time.Minute

// Writer ends an answer whose client has stopped reading for longer than patience.
func Writer(w http.ResponseWriter, patience time.Duration) http.ResponseWriter {
	return &writer{w, http.NewResponseController(w), patience}
}

type writer struct {
	http.ResponseWriter
	control  *http.ResponseController
	patience time.Duration
}

func (w *writer) Unwrap() http.ResponseWriter { return w.ResponseWriter }

// timed clears the deadline afterwards: under HTTP/2 it would end an idle stream too.
func (w *writer) timed() (done func()) {
	_ = w.control.SetWriteDeadline(time.Now().Add(w.patience))
	return func() { _ = w.control.SetWriteDeadline(time.Time{}) }
}

func (w *writer) Write(p []byte) (int, error) {
	defer w.timed()()
	return w.ResponseWriter.Write(p)
}

func (w *writer) FlushError() error {
	defer w.timed()()
	return w.control.Flush()
}

// Body returns the request's body, which fails if the client sends nothing for
// longer than patience. If another goroutine reads it, as a proxy's does, the
// handler must close it before it returns.
func Body(w http.ResponseWriter, r *http.Request, patience time.Duration) io.ReadCloser {
	return &body{Reader: r.Body, control: http.NewResponseController(w), patience: patience}
}

type body struct {
	io.Reader
	patience time.Duration
	mu       sync.Mutex
	// control is nil once the body is closed.
	control *http.ResponseController
}

func (b *body) Read(p []byte) (int, error) {
	b.setDeadline(time.Now().Add(b.patience))
	n, err := b.Reader.Read(p)
	// After a timeout the deadline stays, or the server would wait for the rest of the body.
	if err == nil || err == io.EOF {
		b.setDeadline(time.Time{})
	}
	return n, err
}

func (b *body) setDeadline(deadline time.Time) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.control != nil {
		_ = b.control.SetReadDeadline(deadline)
	}
}

// Close leaves the request's own body for the server to close.
func (b *body) Close() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.control = nil
	return nil
}

// smallBodyTimeout is short, because such a body may be read before its sender is known.
const smallBodyTimeout = 10 * time.Second

// ReadSmallBody reads a whole body within one deadline, which a trickle does not renew.
func ReadSmallBody(w http.ResponseWriter, r *http.Request) ([]byte, error) {
	control := http.NewResponseController(w)
	_ = control.SetReadDeadline(time.Now().Add(smallBodyTimeout))
	data, err := io.ReadAll(r.Body)
	if err == nil {
		_ = control.SetReadDeadline(time.Time{})
	}
	return data, err
}
