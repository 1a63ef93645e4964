//go:build linux

package service

import (
	"bufio"
	"cmp"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"sync"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/relay"
)

const (
	tlsHandshake = 0x16
	// maxGreeting leaves room for the largest hello that crypto/tls accepts.
	maxGreeting = 96 << 10
	maxMethod   = 24

	// greetingTimeout is how long a client has to name a server that has spoken first.
	greetingTimeout = 10 * time.Second
	// auditGreetingTimeout is short, because in audit mode a client that waits
	// for the server to speak first is let through when it ends.
	auditGreetingTimeout = time.Second
)

// tlsAccessDenied is a fatal alert, which clients report as "access denied".
var tlsAccessDenied = []byte{0x15, 3, 3, 0, 2, 2, 49}

// greeting is the start of what a client sends.
type greeting struct {
	// bytes is all that was read, to be passed on unchanged.
	bytes []byte
	// serverName is from a TLS hello, as sent.
	serverName string
	http       bool
}

// limitWait bounds the wait for the client's greeting, until stop is called.
// While the server is silent too, the client has as long as the server allows.
func (c *session) limitWait() (stop func()) {
	limit := func(timeout time.Duration) { _ = c.client.SetReadDeadline(time.Now().Add(timeout)) }
	var watching sync.WaitGroup
	switch server := c.early; {
	case c.policyOf(c.box).Audits():
		limit(auditGreetingTimeout)
	case server == nil:
		limit(greetingTimeout)
	default:
		watching.Go(func() {
			switch _, err := relay.Await(server); {
			case errors.Is(err, os.ErrDeadlineExceeded):
			case errors.Is(err, io.EOF):
				_ = c.client.CloseWrite()
				fallthrough
			case err == nil:
				limit(greetingTimeout)
			default:
				relay.Reset(c.client)
			}
		})
	}
	return func() {
		if c.early != nil {
			_ = c.early.SetReadDeadline(time.Unix(1, 0))
			watching.Wait()
			_ = c.early.SetReadDeadline(time.Time{})
		}
		_ = c.client.SetReadDeadline(time.Time{})
	}
}

var errOverBudget = errors.New("the sandbox's unfinished TLS hellos and HTTP headers hold too many bytes")

// recording keeps what is read, and charges it to a sandbox's memory budget.
type recording struct {
	bytes  []byte
	memory relay.Memory
	taken  int
	err    error
}

func (r *recording) Write(p []byte) (int, error) {
	// crypto/tls keeps copies of its own.
	if cost := 4 * len(p); r.memory.Take(cost) {
		r.bytes, r.taken = append(r.bytes, p...), r.taken+cost
		return len(p), nil
	}
	r.err = errOverBudget
	return 0, r.err
}

// readGreeting reads just enough to tell TLS from HTTP from anything else.
func readGreeting(conn net.Conn, memory relay.Memory) (greeting, error) {
	seen := &recording{memory: memory}
	defer func() { memory.Give(seen.taken) }()
	reader := bufio.NewReaderSize(io.TeeReader(io.LimitReader(conn, maxGreeting), seen), 2<<10)
	var g greeting
	first, err := reader.Peek(1)
	switch {
	case err != nil:
	case first[0] == tlsHandshake:
		g.serverName = readServerName(listenOnly{conn, reader})
	default:
		g.http = startsWithMethod(reader)
	}
	g.bytes = seen.bytes
	return g, cmp.Or(seen.err, err)
}

// readServerName lets crypto/tls parse the hello, and stops it there.
func readServerName(conn net.Conn) (name string) {
	_ = tls.Server(conn, &tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) { //nolint:noctx // the caller sets a deadline
		name = hello.ServerName
		return nil, errors.New("only reading")
	}}).Handshake()
	return name
}

// startsWithMethod looks for what starts an HTTP request that has a host: a
// word, a space, and a path or URL.
func startsWithMethod(reader *bufio.Reader) bool {
	capitals := true
	for n := range maxMethod {
		b, err := reader.ReadByte()
		switch {
		case err != nil:
			return false
		case b == ' ' && n > 0:
			b, _ = reader.ReadByte()
			// "PRI *" starts HTTP/2, in which we cannot see hosts.
			return b == '/' || capitals && (b == 'h' || b == '*' && n == len(http.MethodOptions))
		case !httpguts.IsTokenRune(rune(b)):
			return false
		}
		capitals = capitals && (b >= 'A' && b <= 'Z' || b == '-')
	}
	return false
}

// listenOnly reads from elsewhere, and keeps crypto/tls's alert from the client.
type listenOnly struct {
	net.Conn
	reader io.Reader
}

func (c listenOnly) Read(p []byte) (int, error)  { return c.reader.Read(p) }
func (c listenOnly) Write(p []byte) (int, error) { return len(p), nil }
