//go:build linux

package guest

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/guest/wire"
)

// stdio is the plumbing of one command.
type stdio struct {
	// theirs are the command's descriptors 0, 1 and 2.
	theirs [3]uintptr
	// ours are the other ends. With a terminal the first two are its master,
	// and the third is nil.
	ours     [3]*os.File
	terminal bool
}

// openStdio gives the descriptors to owner, who could not otherwise open them
// again as /dev/stdout and the like.
func openStdio(owner user, size *wire.Size) (*stdio, error) {
	s := &stdio{terminal: size != nil}
	var err error
	if s.terminal {
		err = s.openTerminal(*size)
	} else {
		err = s.openPipes()
	}
	for _, fd := range s.theirs {
		if err == nil {
			err = unix.Fchown(int(fd), int(owner.uid), int(owner.gid))
		}
	}
	if err != nil {
		s.closeTheirs()
		s.closeOurs()
		return nil, fmt.Errorf("connect the command's input and output: %w", err)
	}
	return s, nil
}

func (s *stdio) openPipes() error {
	for i := range s.theirs {
		var ends [2]int
		if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
			return err
		}
		ours, theirs := ends[0], ends[1]
		if i == unix.Stdin {
			ours, theirs = theirs, ours
		}
		err := unix.SetNonblock(ours, true)
		s.ours[i], s.theirs[i] = os.NewFile(uintptr(ours), "pipe"), uintptr(theirs)
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *stdio) openTerminal(size wire.Size) error {
	const flags = unix.O_RDWR | unix.O_NOCTTY | unix.O_CLOEXEC
	master, err := unix.Open("/dev/ptmx", flags|unix.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	s.ours[0] = os.NewFile(uintptr(master), "terminal")
	s.ours[1] = s.ours[0]
	if err := unix.IoctlSetPointerInt(master, unix.TIOCSPTLCK, 0); err != nil {
		return err
	}
	number, err := unix.IoctlGetUint32(master, unix.TIOCGPTN)
	if err != nil {
		return err
	}
	slave, err := unix.Open(fmt.Sprintf("/dev/pts/%d", number), flags, 0)
	if err != nil {
		return err
	}
	s.theirs = [3]uintptr{uintptr(slave), uintptr(slave), uintptr(slave)}
	return s.resize(size)
}

func (s *stdio) resize(size wire.Size) error {
	return withDescriptor(s.ours[0], func(fd int) error {
		return unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: size.Rows, Col: size.Cols})
	})
}

// endInput is best effort: the command may have stopped reading.
func (s *stdio) endInput() {
	if s.terminal {
		// The first ends an unfinished line, and only then does one mean EOF.
		_, _ = s.ours[0].WriteString("\x04\x04")
		return
	}
	_ = s.ours[0].Close()
}

func (s *stdio) closeTheirs() {
	for i, fd := range s.theirs {
		if fd != 0 && (i == 0 || !s.terminal) {
			_ = unix.Close(int(fd))
		}
	}
}

func (s *stdio) closeOurs() {
	for _, file := range s.ours {
		_ = file.Close()
	}
}

// withDescriptor leaves file non-blocking, as File.Fd might not.
func withDescriptor(file *os.File, use func(fd int) error) error {
	raw, err := file.SyscallConn()
	if err != nil {
		return err
	}
	var useErr error
	err = raw.Control(func(fd uintptr) { useErr = use(int(fd)) })
	return errors.Join(err, useErr)
}

// widener returns a function that gives a pipe the largest buffer once it is shown
// a large chunk. Each time that a pipe fills, both ends have to be woken, which is
// slow under gVisor.
func widener(pipe *os.File) func(chunk []byte) {
	wide := false
	return func(chunk []byte) {
		if wide || len(chunk) <= wire.MaxChunk/4 {
			return
		}
		wide = true
		_ = withDescriptor(pipe, func(fd int) error { // which fails for a terminal
			_, err := unix.FcntlInt(uintptr(fd), unix.F_SETPIPE_SZ, maxPipe)
			return err
		})
	}
}
