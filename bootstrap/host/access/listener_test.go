//go:build linux

package access

import (
	"io"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sandfleet/terraform-provider-sandfleet/test/layouttest"
)

// dial connects as a user other than root, from a thread that then ends.
func dial(t *testing.T, path string) net.Conn {
	t.Helper()
	var conn net.Conn
	failed := make(chan error)
	go func() {
		runtime.LockOSThread()
		if os.Geteuid() == 0 {
			const unchanged, nobody = ^uintptr(0), 65534
			_, _, _ = unix.RawSyscall(unix.SYS_SETRESUID, unchanged, nobody, unchanged)
		}
		var err error
		conn, err = net.Dial("unix", path)
		failed <- err
	}()
	if err := <-failed; err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	return conn
}

func TestUserGetsOnlySoManyConnections(t *testing.T) {
	root := layouttest.Root(t)
	path := filepath.Join(root, "socket")
	listener, err := Listen(path, 2)
	if err != nil || os.Chmod(root, 0o755) != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	listener.Refuse = func(conn *net.UnixConn) { _, _ = conn.Write([]byte("busy")) }
	accepted := make(chan net.Conn, 3)
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			accepted <- conn
			_, _ = conn.Write([]byte("mine"))
		}
	}()
	expect := func(want string) {
		t.Helper()
		got := make([]byte, len(want))
		if _, err := io.ReadFull(dial(t, path), got); err != nil || string(got) != want {
			t.Fatalf("got %q, %v; want %q", got, err, want)
		}
	}
	expect("mine")
	expect("mine")
	expect("busy")
	first := <-accepted
	first.Close()
	first.Close()
	expect("mine")
	expect("busy")
}

func TestManyUsersCannotLockRootOut(t *testing.T) {
	l := &Listener{perUser: 1, open: map[uint32]int{}}
	for uid := range uint32(2 * usersAtLimit) {
		if got, want := l.take(uid+1), uid < usersAtLimit; got != want {
			t.Errorf("user %d gets a connection: %t, want %t", uid+1, got, want)
		}
	}
	if !l.take(0) {
		t.Error("root is turned away")
	}
}
