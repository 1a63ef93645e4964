//go:build linux

package main

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// raw ADDRESS STEP... takes steps on a connection, and prints all that came
// back and how it ended. A step is "shut", "sleep=DURATION", "until=TEXT", or
// text to send, with Go's escapes.
func raw(args []string) error {
	conn, err := net.DialTimeout("tcp", args[0], patience)
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return fmt.Errorf("connect: %w", errno)
	} else if err != nil {
		return err
	}
	_ = conn.SetDeadline(time.Now().Add(6 * patience))
	var got []byte
	for _, step := range args[1:] {
		text, _ := strconv.Unquote(`"` + step + `"`)
		switch verb, value, _ := strings.Cut(text, "="); verb {
		case "shut":
			_ = conn.(*net.TCPConn).CloseWrite()
		case "sleep":
			duration, _ := time.ParseDuration(value)
			time.Sleep(duration)
		case "until":
			for b := make([]byte, 1); err == nil && !strings.HasSuffix(string(got), value); got = append(got, b[0]) {
				_, err = conn.Read(b)
			}
		default:
			_, _ = io.WriteString(conn, text)
		}
	}
	rest, err := io.ReadAll(conn)
	if got = append(got, rest...); len(got) > 1000 {
		got = fmt.Appendf(nil, "%d bytes, %x", len(got), sha256.Sum256(got))
	}
	if fmt.Printf("%q, then ", got); errors.Is(err, syscall.ECONNRESET) {
		return errors.New("a reset")
	} else if err != nil {
		return err
	}
	fmt.Println("the end")
	return nil
}

// stall ADDRESS COUNT leaves a large HTTP header unfinished on each of COUNT connections.
func stall(args []string) error {
	count, _ := strconv.Atoi(args[1])
	head := "GET / HTTP/1.1\r\n" + strings.Repeat("X-Filler: "+strings.Repeat("x", 1000)+"\r\n", 120)
	var held []net.Conn
	for range count {
		if conn, err := dial("tcp", args[0]); err == nil {
			_, _ = io.WriteString(conn, head)
			held = append(held, conn)
		}
	}
	fmt.Println(len(held))
	time.Sleep(time.Hour)
	return held[0].Close()
}
