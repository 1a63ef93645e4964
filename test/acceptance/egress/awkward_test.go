//go:build linux

package egress_test

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	ok      = "HTTP/1.1 200 OK\r\n"
	chunked = ok + "Transfer-Encoding: chunked\r\n\r\n"
)

// cannedAnswers are sent for a path, and followed by an orderly close.
var cannedAnswers = map[string]string{
	"/":            ok + "Content-Length: 5\r\n\r\nhello",
	"/silence":     "",
	"/garbage":     "this is not HTTP\r\n",
	"/cut-chunked": chunked + "5\r\nhello\r\n",
	"/cut-length":  ok + "Content-Length: 50\r\n\r\nhello",
	"/trailers":    chunked + "5;note=x\r\nhello\r\n0\r\nX-Sum: 42\r\n\r\n",
	"/odd":         "HTTP/1.0 299 Fine, thanks\nx-lower: a\nKeep-Alive: timeout=5\nX-Fold: a\n b\nX-Twice: 1\nA: b\nX-Twice: 2\n\nhello",
	"/hints":       "HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n" + ok + "Content-Length: 5\r\n\r\nhello",
	"/too-large":   "HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\n\r\n",
	"/large":       ok + "X-Large: " + strings.Repeat("x", 200_000) + "\r\n\r\n" + strings.Repeat("0123456789", 100_000),
}

// awkwardServer speaks HTTP by hand, so that it can misbehave.
func awkwardServer(conn net.Conn) {
	tcp, _ := conn.(*net.TCPConn)
	reader := bufio.NewReader(conn)
	var head string
	for !strings.HasSuffix(head, "\r\n\r\n") {
		line, err := reader.ReadString('\n')
		if head += line; err != nil {
			return
		}
	}
	switch path := strings.Fields(head)[1]; {
	case strings.Contains(path, "/echo"):
		rest, _ := io.ReadAll(reader)
		fmt.Fprint(conn, ok+"\r\n"+head, string(rest))
	case path == "/reset":
		fmt.Fprint(conn, ok+"\r\nhello")
		time.Sleep(3 * time.Second) // the reset would discard what the client has not read
		_ = tcp.SetLinger(0)
	case path == "/continue":
		fmt.Fprint(conn, "HTTP/1.1 100 Continue\r\n\r\n")
		body, _ := reader.ReadString('\n')
		fmt.Fprint(conn, ok+"\r\n"+body)
	case path == "/upgrade":
		fmt.Fprint(conn, "HTTP/1.1 101 Switching Protocols\r\nUpgrade: tcp\r\n\r\nready\n")
		_, _ = io.Copy(conn, reader)
	case path == "/patience":
		fmt.Fprint(conn, ok+"\r\nhello")
		time.Sleep(65 * time.Second)
		fmt.Fprint(conn, " again")
	case path == "/segment":
		raw, _ := tcp.SyscallConn()
		_ = raw.Control(func(fd uintptr) {
			size, _ := unix.GetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_MAXSEG)
			fmt.Fprintf(conn, "%s\r\nfits: %t", ok, size <= narrowMTU-40)
		})
	default:
		fmt.Fprint(conn, cannedAnswers[path])
	}
}
