//go:build linux

// Package control is the protocol between the command line, the daemon and the
// supervisors, and the client's side of it.
//
// A caller connects to the daemon and sends a [Request] and then a [Task]. The
// daemon reads the request alone, decides, and hands the connection itself to
// the sandbox's supervisor. So secrets and stdio never pass through the daemon,
// and restarting it interrupts nothing. The supervisor answers with the pipes
// for the task's stdio, or with a socket that leads to the sandbox's init, and
// last with a [Result].
package control

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

const (
	headerSize = 4
	maxFiles   = 3

	answerTimeout = 10 * time.Second

	// MaxRequest bounds what the daemon reads from a caller.
	MaxRequest = 128 << 10
	// MaxMessage bounds every other message.
	MaxMessage = 16 << 20
)

// ErrTooLarge refuses a message beyond its limit.
var ErrTooLarge = errors.New("the request is too large")

// Conn carries length-prefixed JSON messages, each of which may bear open
// files. It never reads ahead, so it can change hands between two messages.
type Conn struct {
	*net.UnixConn
}

// Dial connects to the socket at path.
func Dial(path string) (Conn, error) {
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Net: "unix", Name: path})
	return Conn{conn}, err
}

// FromFile takes over a connected socket.
func FromFile(file *os.File) (Conn, error) {
	defer file.Close()
	conn, err := net.FileConn(file)
	if err != nil {
		return Conn{}, err
	}
	unixConn, ok := conn.(*net.UnixConn)
	if !ok {
		return Conn{}, errors.Join(errors.New("not a Unix socket"), conn.Close())
	}
	return Conn{unixConn}, nil
}

// Pair returns the two ends of a new connection.
func Pair() (Conn, Conn, error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return Conn{}, Conn{}, fmt.Errorf("socketpair: %w", err)
	}
	a, errA := FromFile(os.NewFile(uintptr(fds[0]), "pair"))
	b, errB := FromFile(os.NewFile(uintptr(fds[1]), "pair"))
	return a, b, errors.Join(errA, errB)
}

// Send writes one message, and gives the peer copies of the descriptors.
func (c Conn) Send(message any, fds ...int) error {
	body, err := json.Marshal(message)
	if err != nil {
		return err
	}
	if len(body) > MaxMessage {
		return fmt.Errorf("%w: %d bytes, and the limit is %d", ErrTooLarge, len(body), MaxMessage)
	}
	frame := append(binary.BigEndian.AppendUint32(nil, uint32(len(body))), body...)
	var rights []byte
	if len(fds) > 0 {
		rights = unix.UnixRights(fds...)
	}
	n, _, err := c.WriteMsgUnix(frame, rights, nil)
	if err == nil && n < len(frame) {
		_, err = c.Write(frame[n:])
	}
	return err
}

// Answer sends a caller its last reply and closes the connection. A caller that
// has left or does not read is not waited for.
func (c Conn) Answer(reply Reply, fds ...int) {
	_ = c.SetWriteDeadline(time.Now().Add(answerTimeout))
	_ = c.Send(reply, fds...)
	_ = c.Close()
}

// SendConn writes one message, and gives the peer a copy of other.
func (c Conn) SendConn(message any, other Conn) error {
	raw, err := other.SyscallConn()
	if err != nil {
		return err
	}
	var sendErr error
	err = raw.Control(func(fd uintptr) { sendErr = c.Send(message, int(fd)) })
	return errors.Join(err, sendErr)
}

// Receive reads one message of at most limit bytes. The kernel discards any
// files that came with it, so this is how to read from an untrusted peer.
func (c Conn) Receive(message any, limit uint32) error {
	return c.receiveRest(nil, message, limit)
}

// ReceiveFiles reads one message, and the files that came with it.
func (c Conn) ReceiveFiles(message any) ([]*os.File, error) {
	header, rights := make([]byte, headerSize), make([]byte, unix.CmsgSpace(4*maxFiles))
	n, rightsLen, _, _, err := c.ReadMsgUnix(header, rights)
	if err != nil {
		return nil, err
	}
	var files []*os.File
	// The kernel wrote these, so they parse.
	messages, _ := unix.ParseSocketControlMessage(rights[:rightsLen])
	for i := range messages {
		fds, _ := unix.ParseUnixRights(&messages[i])
		for _, fd := range fds {
			files = append(files, os.NewFile(uintptr(fd), "sandbox"))
		}
	}
	if err := c.receiveRest(header[:n], message, MaxMessage); err != nil {
		closeAll(files)
		return nil, err
	}
	return files, nil
}

func (c Conn) receiveRest(start []byte, message any, limit uint32) error {
	var header [headerSize]byte
	if _, err := io.ReadFull(c, header[copy(header[:], start):]); err != nil {
		return err
	}
	size := binary.BigEndian.Uint32(header[:])
	if size > limit {
		return fmt.Errorf("%w: %d bytes, and the limit is %d", ErrTooLarge, size, limit)
	}
	body := make([]byte, size)
	if _, err := io.ReadFull(c, body); err != nil {
		return err
	}
	return json.Unmarshal(body, message)
}

// hasUnread says whether the peer has yet to read something that was sent.
func (c Conn) hasUnread() bool {
	queued := 0
	if raw, err := c.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { queued, _ = unix.IoctlGetInt(int(fd), unix.SIOCOUTQ) })
	}
	return queued > 0
}

func closeAll(files []*os.File) {
	for _, file := range files {
		_ = file.Close()
	}
}
