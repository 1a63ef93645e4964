//go:build linux

package relay

import (
	"bufio"
	"errors"
	"io"
	"math"
	"net/http"
	"strconv"
	"strings"
)

// maxPipelined is how many requests may be ahead of their responses.
const maxPipelined = 64

// errUntracked means that it is no longer known where a response starts.
var errUntracked = errors.New("the responses cannot be told apart")

// responses passes every byte from the server on as it arrives, and reads along
// to learn two things: whether an upgrade was agreed, and when all earlier responses
// have ended, so that a refusal can be sent. If it loses track of the framing, the
// bytes still pass. No upgrade counts after that, and a refusal is a reset.
type responses struct {
	pair   *Pair
	reader *bufio.Reader
	// between says that no response has begun since the last one ended.
	between bool
	pending chan *exchange
	// last is the latest request's. Only the goroutine that sends requests uses it.
	last *exchange
	// untracked is closed when reading along has stopped.
	untracked chan struct{}
}

// exchange is a request that awaits its response.
type exchange struct {
	method  string
	upgrade bool
	// switched is set before done is closed.
	switched bool
	done     chan struct{}
}

func newResponses(p *Pair) *responses {
	r := &responses{
		pair: p, reader: bufio.NewReader(io.TeeReader(p.server.TCPConn, p.client.TCPConn)), between: !p.http.Load().MidResponse,
		pending: make(chan *exchange, maxPipelined), untracked: make(chan struct{}),
		last: &exchange{done: make(chan struct{})},
	}
	if r.between {
		close(r.last.done)
	}
	return r
}

// expect must be called before the request is sent.
func (r *responses) expect(sent *request) *exchange {
	r.last = &exchange{method: sent.method, upgrade: sent.upgrade, done: make(chan struct{})}
	select {
	case r.pending <- r.last:
	case <-r.untracked:
	}
	return r.last
}

// await reports whether the response to e is known to have passed whole.
func (r *responses) await(e *exchange) bool {
	select {
	case <-e.done:
	case <-r.untracked:
	}
	select {
	case <-e.done:
		return true
	default:
		return false
	}
}

func (r *responses) switched(e *exchange) bool { return r.await(e) && e.switched }
func (r *responses) awaitAll() bool            { return r.await(r.last) }

func (r *responses) forward() (err error) {
	if !r.between {
		err = errUntracked
	}
	for err == nil {
		err = r.follow()
	}
	close(r.untracked)
	if !errors.Is(err, errUntracked) {
		return err
	}
	return splice(r.pair.client.TCPConn, r.pair.server.TCPConn, math.MaxInt64)
}

// follow reads along with the response to one request.
func (r *responses) follow() error {
	if _, err := r.reader.Peek(1); err != nil {
		return err
	}
	r.between = false
	var e *exchange
	select {
	case e = <-r.pending:
	default:
		return errUntracked
	}
	status, length, chunked, err := r.readHead()
	for err == nil && status < http.StatusOK && status != http.StatusSwitchingProtocols {
		status, length, chunked, err = r.readHead()
	}
	switch {
	case err != nil:
	case status == http.StatusSwitchingProtocols, e.method == http.MethodConnect && status < http.StatusMultipleChoices:
		e.switched = e.upgrade
		close(e.done)
		return errUntracked
	case e.method == http.MethodHead, status == http.StatusNoContent, status == http.StatusNotModified:
	case chunked:
		err = r.skipChunks()
	case length >= 0:
		err = r.skip(length)
	default:
		err = errUntracked // the body ends with the connection
	}
	if err == nil {
		r.between = true
		close(e.done)
	}
	return err
}

// readHead gives a length of -1 if the head has none.
func (r *responses) readHead() (status int, length int64, chunked bool, err error) {
	line, err := r.readLine()
	if err != nil {
		return 0, 0, false, err
	}
	fields := strings.Fields(line + " - -")
	if status, err = strconv.Atoi(fields[1]); err != nil || !strings.HasPrefix(fields[0], "HTTP/1.") {
		return 0, 0, false, errUntracked
	}
	for length = -1; err == nil && line != ""; {
		line, err = r.readLine()
		switch name, value, _ := parseField(line); name {
		case "content-length":
			if length, err = strconv.ParseInt(value, 10, 64); err != nil {
				err = errUntracked
			}
		case "transfer-encoding":
			if chunked = true; !strings.EqualFold(value, "chunked") {
				err = errUntracked
			}
		}
	}
	return status, length, chunked, err
}

// readLine returns only the start of a line that is longer than the buffer.
func (r *responses) readLine() (string, error) {
	start, err := r.reader.ReadSlice('\n')
	line := strings.TrimRight(string(start), "\r\n")
	for errors.Is(err, bufio.ErrBufferFull) {
		_, err = r.reader.ReadSlice('\n')
	}
	return line, err
}

func (r *responses) skip(n int64) error {
	passed, _ := r.reader.Discard(int(min(n, int64(r.reader.Buffered()))))
	return splice(r.pair.client.TCPConn, r.pair.server.TCPConn, n-int64(passed))
}

func (r *responses) skipChunks() error {
	for {
		line, err := r.readLine()
		if err != nil {
			return err
		}
		size, ok := chunkSize([]byte(line + "\r\n"))
		if !ok {
			return errUntracked
		}
		if err := r.skip(size); err != nil {
			return err
		}
		// An empty line ends a chunk, and also the trailers after the last one.
		for line != "" && err == nil {
			line, err = r.readLine()
		}
		if size == 0 || err != nil {
			return err
		}
	}
}
