// Command peer is both ends of the suite's connections into a sandbox.
//
//	peer serve            HTTP and WebSocket on 127.0.0.1:8000, and a raw server on [::1]:8001
//	peer check ADDRESS N  HTTP, WebSocket and N connections at once, to a forward of port 8000
//	peer digest ADDRESS   sends its input to a forward of port 8001, and prints the answer
package main

import (
	"bufio"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"strconv"

	"golang.org/x/net/websocket"
)

func main() {
	var err error
	switch args := os.Args[1:]; args[0] {
	case "serve":
		err = serve()
	case "check":
		count, _ := strconv.Atoi(args[2])
		err = errors.Join(checkWebSocket(args[1]), checkMany(args[1], count))
	case "digest":
		err = askDigest(args[1])
	default:
		err = errors.New("unknown command")
	}
	if err != nil {
		log.Fatal(err)
	}
}

func serve() error {
	// A guest without IPv6 still gets a server that only its loopback reaches.
	raw, err := net.Listen("tcp", "[::1]:8001")
	if err != nil {
		if raw, err = net.Listen("tcp", "127.0.0.1:8001"); err != nil {
			return err
		}
	}
	go func() {
		for conn, err := raw.Accept(); err == nil; conn, err = raw.Accept() {
			// It answers only at the end of the input, so it needs a half-close.
			digest := sha256.New()
			_, _ = io.Copy(digest, conn)
			_, _ = fmt.Fprintf(conn, "%x  -\n", digest.Sum(nil))
			_ = conn.Close()
		}
	}()
	http.Handle("/echo", websocket.Handler(func(conn *websocket.Conn) { _, _ = io.Copy(conn, conn) }))
	http.HandleFunc("/hello/{n}", func(w http.ResponseWriter, r *http.Request) {
		n, _ := strconv.Atoi(r.PathValue("n"))
		_, _ = fmt.Fprintln(w, "hello", n)
	})
	fmt.Println("serving")
	return http.ListenAndServe("127.0.0.1:8000", nil) //nolint:gosec // a test's server needs no timeouts
}

func checkWebSocket(address string) error {
	conn, err := websocket.Dial("ws://"+address+"/echo", "", "http://"+address)
	if err != nil {
		return err
	}
	defer conn.Close()
	for _, sent := range []string{"one", "two"} {
		var got string
		if err := errors.Join(websocket.Message.Send(conn, sent), websocket.Message.Receive(conn, &got)); err != nil || got != sent {
			return errors.Join(fmt.Errorf("the WebSocket answered %q to %q", got, sent), err)
		}
	}
	return nil
}

// checkMany has each connection answer twice, so all are open at once in between.
func checkMany(address string, count int) (err error) {
	conns := make([]net.Conn, count)
	for i := range conns {
		if conns[i], err = net.Dial("tcp", address); err != nil {
			return err
		}
	}
	for range 2 {
		for i, conn := range conns {
			_, _ = fmt.Fprintf(conn, "GET /hello/%d HTTP/1.1\r\nHost: peer.example.com\r\n\r\n", i) // the answer shows a failure
		}
		for i, conn := range conns {
			response, err := http.ReadResponse(bufio.NewReader(conn), nil)
			if err != nil {
				return fmt.Errorf("connection %d: %w", i, err)
			}
			body, err := io.ReadAll(response.Body)
			if err = errors.Join(err, response.Body.Close()); err != nil || string(body) != fmt.Sprintln("hello", i) {
				return errors.Join(fmt.Errorf("connection %d got %q", i, body), err)
			}
		}
	}
	return nil
}

func askDigest(address string) error {
	remote, err := net.ResolveTCPAddr("tcp", address)
	if err != nil {
		return err
	}
	conn, err := net.DialTCP("tcp", nil, remote)
	if err != nil {
		return err
	}
	if _, err := io.Copy(conn, os.Stdin); err != nil {
		return err
	}
	if err := conn.CloseWrite(); err != nil {
		return err
	}
	_, err = io.Copy(os.Stdout, conn)
	return err
}
