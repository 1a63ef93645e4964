//go:build linux

package relay

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"syscall"
	"testing"
	"time"
)

type plenty struct{}

func (plenty) Take(int) bool { return true }
func (plenty) Give(int)      {}

func onlyA(host string) error {
	if host != "a" {
		return errors.New("not a")
	}
	return nil
}

func connected(t *testing.T) (near, far *net.TCPConn) {
	t.Helper()
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	if near, err = net.DialTCP("tcp", nil, listener.Addr().(*net.TCPAddr)); err == nil {
		far, err = listener.AcceptTCP()
	}
	if err != nil {
		t.Fatal(err)
	}
	_ = near.SetDeadline(time.Now().Add(time.Minute))
	t.Cleanup(func() { _, _ = near.Close(), far.Close() })
	return near, far
}

// throughHTTP returns the outer ends of a relay that admits only the host "a".
func throughHTTP(t *testing.T) (client, server *net.TCPConn) {
	t.Helper()
	client, inner := connected(t)
	server, outer := connected(t)
	go func() {
		if requests := NewHTTP(inner, nil, plenty{}, onlyA); requests.Start() {
			NewPair(inner, outer, requests).Run()
		}
		_, _ = inner.Close(), outer.Close()
	}()
	return client, server
}

func TestOnlyCheckedRequestsReachTheServer(t *testing.T) {
	const (
		post    = "POST / HTTP/1.1\r\nHost: a\r\n"
		chunks  = post + "Transfer-Encoding: chunked\r\n\r\n"
		upgrade = "GET / HTTP/1.1\r\nHost: a\r\nUpgrade: websocket\r\n\r\n"
		other   = "GET / HTTP/1.1\r\nHost: b\r\n\r\n"
		empty   = "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n"
		agreed  = "HTTP/1.1 101 Yes\r\n\r\n"
	)
	for name, c := range map[string]struct{ sent, answers, arrives, refusal string }{
		"another host":         {sent: other, refusal: "403"},
		"a second request":     {post + "\r\n" + other, empty, post + "\r\n", "403"},
		"a body":               {post + "Content-Length: 2\r\n\r\nhi" + other, empty, post + "Content-Length: 2\r\n\r\nhi", "403"},
		"chunks":               {chunks + "1\r\nx\r\n0\r\n\r\n" + other, empty, chunks + "1\r\nx\r\n0\r\n\r\n", "403"},
		"two hosts":            {sent: post + "Host: b\r\n\r\n", refusal: "400"},
		"two lengths":          {sent: post + "Content-Length: 1\r\nContent-Length: 2\r\n\r\n", refusal: "400"},
		"a length and chunks":  {sent: post + "Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n", refusal: "400"},
		"a signed length":      {sent: post + "Content-Length: +1\r\n\r\n", refusal: "400"},
		"another coding":       {sent: post + "Transfer-Encoding: xchunked\r\n\r\n", refusal: "400"},
		"chunks in HTTP/1.0":   {sent: strings.Replace(chunks, "1.1", "1.0", 1), refusal: "400"},
		"a space before ':'":   {sent: post + "Host : b\r\n\r\n", refusal: "400"},
		"a bare CR":            {sent: post + "A: b\rHost: b\r\n\r\n", refusal: "400"},
		"a host in the target": {sent: "GET http://b/ HTTP/1.1\r\nHost: a\r\n\r\n", refusal: "403"},
		"an opaque target":     {sent: "GET h:http://b/ HTTP/1.1\r\nHost: a\r\n\r\n", refusal: "403"},
		"CONNECT":              {sent: "CONNECT a:80 HTTP/1.1\r\nHost: a\r\n\r\n", refusal: "403"},
		"a huge head":          {sent: post + strings.Repeat("A: b\r\n", maxHead/5), refusal: "431"},
		"bare LFs and a fold":  {"GET / HTTP/1.1\nHost: a\nA: b\n Host: b\n\n", empty, "GET / HTTP/1.1\r\nHost: a\r\nA: b Host: b\r\n\r\n", ""},
		"a bad chunk":          {chunks + "1\nx\r\n" + other, "", chunks, ""},
		"a host in a trailer":  {chunks + "0\r\nHost: b\r\n\r\n", "", chunks + "0\r\n", ""},
		"h2c":                  {post + "Upgrade: h2c\r\n\r\n" + other, agreed, post + "\r\n", "403"},
		"an upgrade":           {upgrade + other, agreed, upgrade + other, ""},
		"a declined upgrade":   {upgrade + other, empty, upgrade, "403"},
		"101 inside a body":    {post + "\r\n" + upgrade + other, "HTTP/1.1 200 OK\r\nContent-Length: 20\r\n\r\n" + agreed + empty, post + "\r\n" + upgrade, "403"},
	} {
		t.Run(name, func(t *testing.T) {
			client, server := throughHTTP(t)
			go func() { _, _ = io.WriteString(client, c.sent); _ = client.CloseWrite() }()
			// The server answers once it has all that may arrive before an answer.
			early := make([]byte, len(strings.TrimSuffix(c.arrives, other)))
			n, _ := io.ReadFull(server, early)
			_, _ = io.WriteString(server, c.answers)
			rest, _ := io.ReadAll(server)
			if _ = server.Close(); string(early[:n])+string(rest) != c.arrives {
				t.Errorf("the server got %q, then %q", early[:n], rest)
			}
			got, _ := io.ReadAll(client)
			if after, ok := strings.CutPrefix(string(got), c.answers); !ok || c.refusal != "" && !strings.HasPrefix(after, "HTTP/1.1 "+c.refusal) {
				t.Errorf("the client got %q", got)
			}
		})
	}
}

// A write that takes the kernel's one report of a reset must not turn it into an orderly end.
func TestAResetArrivesAsOneWhileTheClientSends(t *testing.T) {
	for range 20 {
		client, inner := connected(t)
		server, outer := connected(t)
		go NewPair(inner, outer, nil).Run()
		sendErr := make(chan error)
		go func() {
			var err error
			for err == nil {
				_, err = client.Write(make([]byte, 64<<10))
			}
			sendErr <- err
		}()
		_, _ = io.CopyN(io.Discard, server, 1<<20)
		_, _ = io.WriteString(server, "last words")
		Reset(server)
		got, err := io.ReadAll(client)
		if err := errors.Join(err, <-sendErr); string(got) != "last words" || !errors.Is(err, syscall.ECONNRESET) {
			t.Fatalf("got %q, %v", got, err)
		}
	}
}

func TestPausesLoseNoByte(t *testing.T) {
	client, inner := connected(t)
	server, outer := connected(t)
	sent := bytes.Repeat([]byte("0123456789abcde"), 1<<20)
	go func() { _, _ = client.Write(sent); _ = client.CloseWrite() }()
	go func() { _, _ = io.Copy(server, server); _ = server.CloseWrite() }()
	go func() {
		for paused := true; paused; {
			_, _ = inner.SetDeadline(time.Time{}), outer.SetDeadline(time.Time{})
			pair, asked := ResumePair(inner, outer, nil), make(chan struct{})
			time.AfterFunc(time.Millisecond, func() { pair.Pause(); close(asked) })
			paused = pair.Run()
			<-asked
		}
	}()
	if got, err := io.ReadAll(client); err != nil || !bytes.Equal(got, sent) {
		t.Errorf("got %d of %d bytes: %v", len(got), len(sent), err)
	}
}

func TestAServerThatEndsDuringAPauseEndsTheSameWayAfterIt(t *testing.T) {
	for want, end := range map[error]func(*net.TCPConn){
		nil:                func(server *net.TCPConn) { _ = server.Close() },
		syscall.ECONNRESET: resetAfterDrain,
	} {
		client, inner := connected(t)
		server, outer := connected(t)
		_, _ = client.CloseWrite(), outer.CloseWrite() // as a pair passed it on before the pause
		_, _ = io.ReadAll(server)
		_, _ = io.WriteString(server, "answer")
		for end(server); !isDead(outer); {
			time.Sleep(time.Millisecond)
		}
		// The server's direction ends before the client's has seen its half-close again.
		pair := ResumePair(inner, outer, nil)
		if shut := pair.server.shut.Load(); shut != (want == nil) {
			t.Errorf("ended with %v, and counts as shut: %t", want, shut)
		}
		pair.finish(&pair.client, &pair.server, splice(inner, outer, 1<<20))
		if got, err := io.ReadAll(client); string(got) != "answer" || !errors.Is(err, want) {
			t.Errorf("got %q, %v, want the answer and %v", got, err, want)
		}
	}
}

// FuzzRequest checks that net/http reads what we pass on as we read it.
func FuzzRequest(f *testing.F) {
	f.Add("POST http://a/ HTTP/1.1\r\nHost: a:80\r\nContent-Length: 3\r\nA: b\r\n c")
	f.Add("PUT / HTTP/1.1\nHost: a\nTransfer-Encoding: chunked")
	f.Fuzz(func(t *testing.T, head string) {
		head, _, _ = strings.Cut(strings.ReplaceAll(head, "\n\r\n", "\n\n"), "\n\n")
		ours, err := parseRequest([]byte(head + "\r\n\r\n"))
		if err != nil {
			return
		}
		rest := bufio.NewReader(bytes.NewReader(ours.head))
		theirs, err := http.ReadRequest(rest)
		if err != nil {
			return
		}
		host, _, _ := strings.Cut(theirs.Host, ":")
		if rest.Buffered() > 0 || ours.chunked != (theirs.ContentLength < 0) || ours.length != max(theirs.ContentLength, 0) || ours.host == "a" && !strings.EqualFold(host, "a") {
			t.Errorf("%q: we read %+v, and net/http %+v", ours.head, ours, theirs)
		}
	})
}
