package wire_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/hashicorp/yamux"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/guest/wire"
)

// connect returns a client whose guest answers every request with script.
func connect(t *testing.T, script func(request wire.Request, frames *wire.Framer)) (*wire.Client, *yamux.Session) {
	t.Helper()
	hostEnd, guestEnd := net.Pipe()
	config := yamux.DefaultConfig()
	config.EnableKeepAlive, config.LogOutput = false, io.Discard
	guest, err := yamux.Server(guestEnd, config)
	if err != nil {
		t.Fatal(err)
	}
	go func() {
		for stream, err := guest.Accept(); err == nil; stream, err = guest.Accept() {
			go func() {
				defer stream.Close()
				var request wire.Request
				if frames := wire.NewFramer(stream, wire.MaxRequest); frames.ReadJSON(wire.FrameRequest, &request) == nil {
					script(request, frames)
				}
			}()
		}
	}()
	client, err := wire.NewClient(hostEnd)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = client.Close() })
	return client, guest
}

func TestArgumentsNeedNotBeUTF8(t *testing.T) {
	received := make(chan wire.Request, 1)
	client, _ := connect(t, func(request wire.Request, _ *wire.Framer) { received <- request })
	args := wire.Strings{"printf", "", "\xff\xfe"}
	_, _ = client.Start(t.Context(), wire.Command{Args: args}, wire.Stdio{})
	if request := <-received; !slices.Equal(request.Start.Args, args) || request.Format != 1 {
		t.Errorf("the guest got %q in format %d", request.Start.Args, request.Format)
	}
}

func TestBrokenGuestEndsTheCommand(t *testing.T) {
	for name, misbehave := range map[string]func(*wire.Framer){
		"hangs up":             func(*wire.Framer) {},
		"oversized frame":      func(f *wire.Framer) { _ = f.Write(wire.FrameStdout, make([]byte, wire.MaxChunk+1)) },
		"unknown frame":        func(f *wire.Framer) { _ = f.Write(99, nil) },
		"malformed exit":       func(f *wire.Framer) { _ = f.Write(wire.FrameExit, []byte("{")) },
		"exit that wraps to 0": func(f *wire.Framer) { _ = f.WriteJSON(wire.FrameExit, wire.Exit{Code: 256}) },
	} {
		t.Run(name, func(t *testing.T) {
			client, _ := connect(t, func(_ wire.Request, frames *wire.Framer) {
				_ = frames.WriteJSON(wire.FrameReply, wire.Reply{Process: 1})
				misbehave(frames)
			})
			var output strings.Builder
			if exit, err := client.Run(t.Context(), wire.Command{}, wire.Stdio{Stdout: &output}); !errors.Is(err, wire.ErrGone) || output.Len() > 0 {
				t.Errorf("got %+v, %v and %d bytes of output, want ErrGone and none", exit, err, output.Len())
			}
		})
	}
}

func TestGuestMessagesAreBoundedAndPrintable(t *testing.T) {
	client, _ := connect(t, func(_ wire.Request, frames *wire.Framer) {
		message := "\x1b[2Jbad\r\n" + strings.Repeat("x", 10_000)
		_ = frames.WriteJSON(wire.FrameReply, wire.Reply{Error: &wire.Error{Code: wire.NotFound, Message: message}})
	})
	_, err := client.Start(t.Context(), wire.Command{}, wire.Stdio{})
	refusal, ok := errors.AsType[*wire.Error](err)
	if !ok || refusal.Code != wire.NotFound || len(refusal.Message) > 1024 || strings.ContainsAny(refusal.Message, "\x1b\r\n") {
		t.Errorf("got %.60q", err)
	}
}

func TestSilentGuestDoesNotOutlastTheContext(t *testing.T) {
	hostEnd, guestEnd := net.Pipe()
	client, err := wire.NewClient(hostEnd)
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		_, _ = guestEnd.Read(make([]byte, 1)) // and no more, so the client's write is stuck
		cancel()
	}()
	if _, err := client.Setup(ctx, wire.Setup{}); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v, want the context's error", err)
	}
}

func TestGuestThatOpensAStreamIsCutOff(t *testing.T) {
	client, guest := connect(t, nil)
	_, _ = guest.Open()
	<-client.Done()
	if _, err := client.Usage(t.Context()); !errors.Is(err, wire.ErrGone) {
		t.Errorf("got %v, want ErrGone", err)
	}
}

func TestClosedOutputAndCancellationReachTheGuest(t *testing.T) {
	controls := make(chan wire.Control)
	client, _ := connect(t, func(request wire.Request, frames *wire.Framer) {
		_ = frames.WriteJSON(wire.FrameReply, wire.Reply{Process: 7})
		if request.Control != nil {
			controls <- *request.Control
			return
		}
		_ = frames.Write(wire.FrameStdout, []byte("unread"))
		<-t.Context().Done()
	})
	reader, closed := io.Pipe()
	_ = reader.Close()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	if _, err := client.Start(ctx, wire.Command{}, wire.Stdio{Stdout: closed}); err != nil {
		t.Fatal(err)
	}
	if got := <-controls; got != (wire.Control{Process: 7, Abandon: wire.FrameStdout}) {
		t.Errorf("after a failed write the guest got %+v", got)
	}
	cancel()
	if got := <-controls; got != (wire.Control{Process: 7, Signal: 9}) {
		t.Errorf("after cancellation the guest got %+v", got)
	}
}

func TestCopyInReportsAFailedRead(t *testing.T) {
	client, _ := connect(t, func(request wire.Request, frames *wire.Framer) {
		_ = frames.WriteJSON(wire.FrameReply, wire.Reply{})
		if request.Start != nil {
			_, _, _ = frames.Read() // the end of input
			_ = frames.WriteJSON(wire.FrameExit, wire.Exit{})
		}
	})
	broken := errors.New("broken")
	if err := client.CopyIn(t.Context(), "/src", iotest.ErrReader(broken)); !errors.Is(err, broken) {
		t.Errorf("got %v, want the reader's error", err)
	}
}

func TestGuestThatPingsIsCutOff(t *testing.T) {
	client, guest := connect(t, func(_ wire.Request, frames *wire.Framer) {
		_ = frames.WriteJSON(wire.FrameReply, wire.Reply{})
		_ = frames.Write(wire.FrameStdout, bytes.Repeat([]byte{2}, wire.MaxChunk)) // a ping's type, as data
		_ = frames.WriteJSON(wire.FrameExit, wire.Exit{})
	})
	if _, err := client.Run(t.Context(), wire.Command{}, wire.Stdio{}); err != nil {
		t.Fatal(err)
	}
	if _, err := guest.Ping(); err == nil {
		t.Fatal("the ping was answered")
	}
	<-client.Done()
}

func TestOversizedCommandIsRefused(t *testing.T) {
	client, _ := connect(t, nil)
	_, err := client.Start(t.Context(), wire.Command{Args: wire.Strings{strings.Repeat("x", wire.MaxRequest)}}, wire.Stdio{})
	if refusal, ok := errors.AsType[*wire.Error](err); !ok || refusal.Code != wire.NotExecutable {
		t.Errorf("got %v", err)
	}
}
