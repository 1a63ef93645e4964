//go:build linux

package service

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
)

const (
	tlsHandshake = 0x16
	// maxGreeting leaves room for the largest hello that crypto/tls accepts.
	maxGreeting = 96 << 10
	maxMethod   = 24
)

// tlsAccessDenied is a fatal alert, which clients report in so many words.
var tlsAccessDenied = []byte{0x15, 3, 3, 0, 2, 2, 49}

// greeting is the start of what a client sends.
type greeting struct {
	// bytes is all that was read, to be passed on unchanged.
	bytes []byte
	// serverName is from a TLS hello, as sent.
	serverName string
	http       bool
}

// readGreeting reads just enough to tell TLS from HTTP from anything else.
func readGreeting(conn net.Conn) (greeting, error) {
	var seen bytes.Buffer
	reader := bufio.NewReader(io.TeeReader(io.LimitReader(conn, maxGreeting), &seen))
	var g greeting
	first, err := reader.Peek(1)
	switch {
	case err != nil:
	case first[0] == tlsHandshake:
		g.serverName = readServerName(listenOnly{conn, reader})
	default:
		g.http = startsWithMethod(reader)
	}
	g.bytes = seen.Bytes()
	return g, err
}

// readServerName lets crypto/tls parse the hello, and stops it there.
func readServerName(conn net.Conn) (name string) {
	_ = tls.Server(conn, &tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) { //nolint:noctx // the caller sets a deadline
		name = hello.ServerName
		return nil, errors.New("only reading")
	}}).Handshake()
	return name
}

// startsWithMethod looks for what starts an HTTP request that has a host:
// capitals, a space, and a path or URL.
func startsWithMethod(reader *bufio.Reader) bool {
	for n := range maxMethod {
		b, err := reader.ReadByte()
		switch {
		case err != nil:
			return false
		case b == ' ' && n > 0:
			b, _ = reader.ReadByte()
			// "PRI *" starts HTTP/2, in which we cannot see hosts.
			return b == '/' || b == 'h' || b == '*' && n == len(http.MethodOptions)
		case (b < 'A' || b > 'Z') && b != '-':
			return false
		}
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
