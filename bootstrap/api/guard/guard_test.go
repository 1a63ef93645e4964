package guard

import (
	"errors"
	"fmt"
	"io"
	"net"
	"testing"
	"time"
)

func TestListenerClosesWhatIsOverTheLimit(t *testing.T) {
	inner, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	listener, accepted := Listener(inner, 1), make(chan net.Conn)
	defer listener.Close()
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			accepted <- conn
		}
	}()
	dial := func() net.Conn {
		conn, err := net.Dial("tcp", inner.Addr().String())
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { conn.Close() })
		return conn
	}
	dial()
	first := <-accepted
	if _, err := dial().Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		t.Errorf("the second connection got %v", err)
	}
	first.Close()
	dial()
	(<-accepted).Close()
}

func TestFailuresCountWhenNotedOutOfOrder(t *testing.T) {
	var logins Logins
	now := time.Now()
	for range failureBurst / 2 {
		logins.Note("source", "wrong", false, now)
		logins.Note("source", "wrong", false, now.Add(-time.Second))
	}
	if !logins.Blocked("source", "wrong", now) {
		t.Errorf("not blocked after %d failures", failureBurst)
	}
}

func TestLogins(t *testing.T) {
	var logins Logins
	now := time.Now()
	logins.Note("balancer", "good", true, now)
	logins.Note("balancer", "revoked", true, now)
	for i := range failureBurst {
		if logins.Blocked("balancer", "wrong", now) {
			t.Fatalf("blocked after %d failures", i)
		}
		logins.Note("balancer", "revoked", false, now)
	}
	got := []bool{logins.Blocked("balancer", "wrong", now), logins.Blocked("balancer", "revoked", now),
		logins.Blocked("balancer", "good", now), logins.Blocked("elsewhere", "wrong", now), logins.Blocked("balancer", "wrong", now.Add(time.Second))}
	if fmt.Sprint(got) != "[true true false false false]" {
		t.Errorf("blocked: %v", got)
	}
	for i := range 3 * remembered {
		logins.Note(fmt.Sprint(i), "wrong", false, now)
	}
	if size := len(logins.failures.newer) + len(logins.failures.older); size > remembered {
		t.Errorf("it remembers %d sources", size)
	}
}
