//go:build linux

package guest_test

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/guest/wire"
)

// listen serves each connection on the loopback address, and returns the port.
func listen(t *testing.T, serve func(*net.TCPConn)) uint16 {
	t.Helper()
	listener := get(net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}))(t)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for conn, err := listener.AcceptTCP(); err == nil; conn, err = listener.AcceptTCP() {
			go func() {
				serve(conn)
				_ = conn.Close()
			}()
		}
	}()
	return netip.MustParseAddrPort(listener.Addr().String()).Port()
}

func TestDialPassesOnAHalfClose(t *testing.T) {
	b := newBox(t)
	// The answer comes only after the end of the question.
	port := listen(t, func(conn *net.TCPConn) {
		question, _ := io.ReadAll(conn)
		_, _ = conn.Write(question)
	})
	var group errgroup.Group
	for i := range 300 {
		conn := get(b.Dial(t.Context(), port))(t)
		group.Go(func() error {
			defer conn.Close()
			question := bytes.Repeat([]byte{byte(i)}, 1+1<<20>>i)
			_, err := conn.Write(question)
			answer, readErr := io.ReadAll(io.MultiReader(closeWrite{conn}, conn))
			equal(t, "the answer is whole", bytes.Equal(answer, question), true)
			return errors.Join(err, readErr)
		})
	}
	must(t, group.Wait())
}

type closeWrite struct{ *wire.Conn }

func (c closeWrite) Read([]byte) (int, error) { return 0, cmp.Or(c.CloseWrite(), io.EOF) }

func TestDialStillWritesAfterTheServersHalfClose(t *testing.T) {
	b, received := newBox(t), make(chan string)
	conn := get(b.Dial(t.Context(), listen(t, func(conn *net.TCPConn) {
		_ = conn.CloseWrite()
		data, _ := io.ReadAll(conn)
		received <- string(data)
	})))(t)
	get(io.ReadAll(conn))(t)
	get(io.WriteString(conn, "late"))(t)
	must(t, conn.Close())
	equal(t, "received", <-received, "late")
}

func TestDialTellsACutFromAnEnd(t *testing.T) {
	b := newBox(t)
	port := listen(t, func(conn *net.TCPConn) {
		_, _ = conn.Read(make([]byte, 1))
		_ = conn.SetLinger(0)
	})
	reset, cut := get(b.Dial(t.Context(), port))(t), get(b.Dial(t.Context(), port))(t)

	must(t, reset.SetReadDeadline(time.Now()))
	if _, err := reset.Read(make([]byte, 1)); !os.IsTimeout(err) {
		t.Errorf("a deadline gave %v", err)
	}
	must(t, reset.SetReadDeadline(time.Time{}))
	get(reset.Write([]byte{0}))(t)
	if _, err := io.ReadAll(reset); err == nil || os.IsTimeout(err) {
		t.Errorf("a reset gave %v", err)
	}

	_, err := b.Dial(t.Context(), 1)
	refused(t, "a closed port", err, wire.PortClosed)

	must(t, b.Close())
	if _, err := io.ReadAll(cut); !errors.Is(err, wire.ErrGone) {
		t.Errorf("the end of the sandbox gave %v", err)
	}
}
