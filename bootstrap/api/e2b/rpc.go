//go:build linux

package e2b

import (
	"cmp"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"mime"
	"net/http"
	"strconv"
	"sync"
	"time"
)

// This file is the Connect protocol, in the only form that the SDKs use: JSON with
// no compression. A unary call is a plain POST. In a stream, each message has a
// byte of flags and four of length, and the last one says how the call ended.
const (
	unaryType     = "application/json"
	streamType    = "application/connect+json"
	envelopeSize  = 5
	flagEndStream = 2

	// keepaliveInterval is below the idle timeouts of the SDKs and of load balancers.
	keepaliveInterval = 20 * time.Second
)

type empty struct{}

type rpcError struct {
	Code    string `json:"code"`
	Message string `json:"message"`
}

var rpcCodes = map[int]string{
	http.StatusBadRequest: "invalid_argument", http.StatusUnauthorized: "unauthenticated", http.StatusForbidden: "permission_denied",
	http.StatusNotFound: "not_found", http.StatusConflict: "already_exists", http.StatusNotImplemented: "unimplemented",
	http.StatusRequestEntityTooLarge: "invalid_argument", http.StatusTooManyRequests: "resource_exhausted",
	http.StatusBadGateway: "unavailable", http.StatusServiceUnavailable: "unavailable", http.StatusGatewayTimeout: "deadline_exceeded",
}

func rpcErrorOf(err error) (int, *rpcError) {
	f := failureOf(atSandbox(err))
	return f.Status, &rpcError{cmp.Or(rpcCodes[f.Status], "internal"), f.Message}
}

// timeout is how long the client gives the call, or zero.
func (c *call) timeout() time.Duration {
	milliseconds, _ := strconv.ParseInt(c.r.Header.Get("Connect-Timeout-Ms"), 10, 64)
	return time.Duration(min(max(milliseconds, 0), 1000*maxNumber)) * time.Millisecond
}

// beginRPC checks the encoding, and applies the client's timeout.
func (c *call) beginRPC(contentType string) (context.CancelFunc, error) {
	if got, _, _ := mime.ParseMediaType(c.r.Header.Get("Content-Type")); got != contentType {
		return nil, failf(http.StatusUnsupportedMediaType, "this call takes only %s", contentType)
	}
	cancel := func() {}
	if timeout := c.timeout(); timeout > 0 {
		c.ctx, cancel = context.WithTimeout(c.ctx, timeout)
	}
	return cancel, nil
}

func (c *call) decode(from io.Reader, size int64, message any) error {
	data, err := c.read(from, size, maxMessage)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(data, message); err != nil || size >= 0 && int64(len(data)) != size {
		return failf(http.StatusBadRequest, "the message is not the JSON that this call takes")
	}
	return nil
}

// receive reads one message of a stream. The end is io.EOF.
func (c *call) receive(from io.Reader, message any) error {
	var envelope [envelopeSize]byte
	if _, err := io.ReadFull(from, envelope[:]); errors.Is(err, io.EOF) {
		return io.EOF
	} else if err != nil {
		return failf(http.StatusBadRequest, "read the request: %v", err)
	}
	if envelope[0] != 0 {
		return unsupported("compressed messages", "")
	}
	size := int64(binary.BigEndian.Uint32(envelope[1:]))
	return c.decode(io.LimitReader(from, size), size, message)
}

// unary adapts a function from one message to another.
func unary[Request, Response any](serve func(*call, Request) (Response, error)) func(*call) error {
	return func(c *call) error {
		cancel, err := c.beginRPC(unaryType)
		if err != nil {
			return err
		}
		defer cancel()
		var request Request
		var response Response
		if err = c.decode(c.body(), c.r.ContentLength, &request); err == nil {
			response, err = serve(c, request)
		}
		if err != nil {
			return c.answer(rpcErrorOf(err))
		}
		return c.answer(http.StatusOK, response)
	}
}

// streaming adapts a function that answers one message with many.
func streaming[Request any](serve func(*call, Request, *stream) error) func(*call) error {
	return func(c *call) error {
		return c.inStream(func(out *stream) error {
			var request Request
			if err := c.receive(c.body(), &request); errors.Is(err, io.EOF) {
				return failf(http.StatusBadRequest, "the request has no message")
			} else if err != nil {
				return err
			}
			c.release()
			// Over HTTP/1.1, the server notices that a client has left only once the body is read.
			_, _ = io.CopyN(io.Discard, c.body(), 1)
			return serve(c, request, out)
		})
	}
}

func (c *call) inStream(serve func(*stream) error) error {
	cancel, err := c.beginRPC(streamType)
	if err != nil {
		return err
	}
	defer cancel()
	c.w.Header().Set("Content-Type", streamType)
	out := &stream{w: c.w}
	defer out.stop()
	var end struct {
		Error *rpcError `json:"error,omitempty"`
	}
	if err := serve(out); err != nil {
		_, end.Error = rpcErrorOf(err)
	}
	_ = out.write(flagEndStream, end) // the client has left
	return nil
}

// A stream sends the messages of one answer.
type stream struct {
	w http.ResponseWriter

	mu        sync.Mutex
	keepalive *time.Timer
	ended     bool
}

func (s *stream) send(message any) error { return s.write(0, message) }

func (s *stream) write(flags byte, message any) error {
	data, err := json.Marshal(message)
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ended {
		return io.ErrClosedPipe
	}
	s.ended = flags == flagEndStream
	if s.keepalive != nil {
		s.keepalive.Reset(keepaliveInterval)
	}
	if _, err := s.w.Write(append(binary.BigEndian.AppendUint32([]byte{flags}, uint32(len(data))), data...)); err != nil || s.ended {
		return err // the end goes out as the handler returns
	}
	return http.NewResponseController(s.w).Flush()
}

// keepAlive sends a message whenever the stream has been quiet for a while.
func (s *stream) keepAlive(message any) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.keepalive = time.AfterFunc(keepaliveInterval, func() { _ = s.send(message) })
}

// stop keeps a keepalive from using the ResponseWriter after the handler has returned.
func (s *stream) stop() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ended = true; s.keepalive != nil {
		s.keepalive.Stop()
	}
}
