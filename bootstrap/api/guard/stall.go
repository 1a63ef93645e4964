package guard

import (
	"io"
	"net/http"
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
// longer than patience. It must not be read after the handler has returned.
func Body(w http.ResponseWriter, r *http.Request, patience time.Duration) io.Reader {
	return body{r.Body, http.NewResponseController(w), patience}
}

type body struct {
	io.Reader
	control  *http.ResponseController
	patience time.Duration
}

func (b body) Read(p []byte) (int, error) {
	_ = b.control.SetReadDeadline(time.Now().Add(b.patience))
	n, err := b.Reader.Read(p)
	// After a timeout the deadline stays, or the server would wait for the rest of the body.
	if err == nil || err == io.EOF {
		_ = b.control.SetReadDeadline(time.Time{})
	}
	return n, err
}
