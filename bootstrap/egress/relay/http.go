//go:build linux

package relay

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"time"
)

const (
	// maxHead is what Go's own servers accept, and more than most others do.
	maxHead = 1 << 20
	// lingerTimeout keeps a refusal's connection open for the rest of the
	// request. Closing earlier would send a reset, which could overtake the answer.
	lingerTimeout = 500 * time.Millisecond
)

// Memory bounds the bytes that unfinished requests hold.
type Memory interface {
	Take(bytes int) bool
	Give(bytes int)
}

// HTTP checks the host of every request on a plain HTTP connection.
type HTTP struct {
	client *net.TCPConn
	// early is what had been read from the client before, and reader starts with it.
	early  *bytes.Reader
	reader *bufio.Reader
	memory Memory
	admit  func(host string) error
	// first is the request that Start admitted. A resumed connection has none.
	first *request
	// MidResponse is set for a resumed connection on which a response may be under way.
	MidResponse bool
}

// refusal is an error that the client gets as a response.
type refusal struct {
	status int
	error
}

// NewHTTP prepares to read requests, of which sent is the start. admit gets the
// host of each, or "" for none, and its error becomes the text of a 403.
func NewHTTP(client *net.TCPConn, sent []byte, memory Memory, admit func(host string) error) *HTTP {
	early := bytes.NewReader(sent)
	return &HTTP{client: client, early: early, reader: bufio.NewReader(io.MultiReader(early, client)), memory: memory, admit: admit}
}

// Start reads the first request's head, and reports whether it is admitted.
// If it is not, the client has had its answer.
func (h *HTTP) Start() bool {
	var err error
	h.first, err = h.next()
	if refused, ok := errors.AsType[refusal](err); ok {
		h.refuse(refused)
	} else if err != nil && !errors.Is(err, io.EOF) {
		Reset(h.client)
	}
	return err == nil
}

// next reads and judges a request's head.
func (h *HTTP) next() (*request, error) {
	var head []byte
	taken := 0
	defer func() { h.memory.Give(taken) }()
	for !bytes.HasSuffix(head, []byte("\n\r\n")) && !bytes.HasSuffix(head, []byte("\n\n")) {
		part, err := h.reader.ReadSlice('\n')
		if err != nil && !errors.Is(err, bufio.ErrBufferFull) {
			return nil, err
		}
		if len(head) == 0 && len(bytes.TrimRight(part, "\r\n")) == 0 {
			continue // some clients end a body with an extra line break
		}
		if head = append(head, part...); len(head) > maxHead || !h.memory.Take(cap(head)-taken) {
			return nil, refusal{http.StatusRequestHeaderFieldsTooLarge, errors.New("the sandbox's unfinished requests have too many bytes of headers")}
		}
		taken = cap(head)
	}
	r, err := parseRequest(head)
	if err != nil {
		return nil, refusal{http.StatusBadRequest, fmt.Errorf("the request cannot be checked, because %w", err)}
	}
	if err := h.admit(r.host); err != nil {
		return nil, refusal{http.StatusForbidden, err}
	}
	return r, nil
}

func (h *HTTP) refuse(r refusal) {
	body := "sandfleet: " + r.Error() + "\n"
	_ = h.client.SetDeadline(time.Now().Add(lingerTimeout))
	_, _ = fmt.Fprintf(h.client, "HTTP/1.1 %d %s\r\nConnection: close\r\nContent-Type: text/plain; charset=utf-8\r\nContent-Length: %d\r\n\r\n%s",
		r.status, http.StatusText(r.status), len(body), body)
	_ = h.client.CloseWrite()
	_, _ = io.Copy(io.Discard, h.client)
}

// forward sends requests to the server until the client ends, or one is refused.
func (h *HTTP) forward(p *Pair, responses *responses) error {
	r := h.first
	for h.first = nil; ; r = nil {
		if r == nil {
			p.midRequest.Store(false)
			_, err := h.reader.Peek(1)
			if err == nil {
				p.midRequest.Store(true)
				r, err = h.next()
			}
			if refused, ok := errors.AsType[refusal](err); ok && responses.awaitAll() {
				h.refuse(refused)
				return io.EOF
			} else if err != nil {
				return err
			}
		}
		p.midRequest.Store(true)
		exchange := responses.expect(r)
		if err := h.send(p.server.TCPConn, r); err != nil {
			return err
		}
		if r.upgrade && responses.switched(exchange) {
			p.http.Store(nil)
			if _, err := io.CopyN(p.server.TCPConn, h.reader, h.buffered()); err != nil {
				return err
			}
			p.midRequest.Store(false)
			return splice(p.server.TCPConn, h.client, math.MaxInt64)
		}
	}
}

func (h *HTTP) send(server *net.TCPConn, r *request) error {
	if !h.memory.Take(len(r.head)) { // a server that does not read would otherwise make us hold it
		return errors.New("the sandbox's unsent requests have too many bytes of headers")
	}
	_, err := server.Write(r.head)
	h.memory.Give(len(r.head))
	if r.head = nil; err != nil {
		return err
	}
	if r.chunked {
		return h.sendChunks(server)
	}
	return h.sendBytes(server, r.length)
}

func (h *HTTP) buffered() int64 { return int64(h.reader.Buffered() + h.early.Len()) }

func (h *HTTP) sendBytes(server *net.TCPConn, n int64) error {
	if buffered := min(n, h.buffered()); buffered > 0 {
		if _, err := io.CopyN(server, h.reader, buffered); err != nil {
			return err
		}
		n -= buffered
	}
	return splice(server, h.client, n)
}

func (h *HTTP) sendChunks(server *net.TCPConn) error {
	sendLine := func(valid func(line []byte) bool) error {
		line, err := h.reader.ReadSlice('\n')
		if err != nil {
			return err
		} else if !valid(line) {
			return errors.New("a chunked body is malformed")
		}
		_, err = server.Write(line)
		return err
	}
	isEmpty := func(line []byte) bool { return string(line) == "\r\n" }
	for {
		var size int64
		if err := sendLine(func(line []byte) (ok bool) { size, ok = chunkSize(line); return ok }); err != nil {
			return err
		}
		if size == 0 {
			break
		}
		if err := h.sendBytes(server, size); err != nil {
			return err
		}
		if err := sendLine(isEmpty); err != nil {
			return err
		}
	}
	for ended := false; !ended; {
		if err := sendLine(func(line []byte) bool { ended = isEmpty(line); return ended || isTrailer(line) }); err != nil {
			return err
		}
	}
	return nil
}

func isTrailer(line []byte) bool {
	field, ended := bytes.CutSuffix(line, []byte("\r\n"))
	name, _, ok := parseField(string(field))
	return ended && ok && name != "host" && name != "content-length" && name != "transfer-encoding"
}
