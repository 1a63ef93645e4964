//go:build linux

package guest

import (
	"errors"
	"io"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/guest/wire"
)

// maxPipe is the most that a pipe holds. Reading that much after a command's
// exit gets all that it wrote, even while its children keep writing.
const maxPipe = 1 << 20

// command is a process that the host started, with its stdio.
type command struct {
	child  *child
	stdio  *stdio
	limits *limits
	before tally

	sending sync.Mutex
}

func startCommand(box *sandbox, request wire.Command) (*command, error) {
	p := program{args: request.Args, dir: box.resolve(request.Dir), user: box.user, terminal: request.Terminal != nil}
	if len(p.args) == 0 {
		p.args = slices.Concat(box.image.Entrypoint, box.image.Cmd)
	}
	var terminalEnv []string
	if p.terminal {
		terminalEnv = []string{"TERM=xterm"}
	}
	p.env = mergeEnv(terminalEnv, box.env, request.Env)

	stdio, err := openStdio(box.user, request.Terminal)
	if err != nil {
		return nil, err
	}
	defer stdio.closeTheirs()
	p.stdio = stdio.theirs
	c := &command{stdio: stdio, limits: box.limits, before: box.limits.tally()}
	if c.child, err = box.launcher.start(p); err != nil {
		stdio.closeOurs()
		return nil, err
	}
	return c, nil
}

// relay carries stdio until the command has exited, then reports how.
func (c *command) relay(frames *wire.Framer) {
	go c.receiveInput(frames)
	var outputs sync.WaitGroup
	for _, kind := range []wire.FrameType{wire.FrameStdout, wire.FrameStderr} {
		if file := c.output(kind); file != nil {
			outputs.Go(func() { c.sendOutput(frames, kind, file) })
		}
	}

	<-c.child.exited
	exit := c.child.exit
	exit.Hits = c.limits.hitsSince(c.before)
	for _, file := range c.stdio.ours {
		_ = file.SetDeadline(time.Unix(0, 1)) // wakes the relays; fails if closed already
	}
	outputs.Wait()
	if !c.stdio.terminal {
		c.stdio.endInput()
	}
	_ = frames.WriteJSON(wire.FrameExit, exit) // nobody is left to tell of a failure
}

func (c *command) output(kind wire.FrameType) *os.File {
	if kind == wire.FrameStdout {
		return c.stdio.ours[unix.Stdout]
	}
	return c.stdio.ours[unix.Stderr]
}

// receiveInput kills the command if the host hangs up on it.
func (c *command) receiveInput(frames *wire.Framer) {
	for {
		_, input, err := frames.Read()
		switch {
		case err != nil:
			_ = c.child.signal(syscall.SIGKILL)
			return
		case len(input) == 0:
			c.stdio.endInput()
		default:
			_, _ = c.stdio.ours[unix.Stdin].Write(input) // a command need not read its input
		}
	}
}

func (c *command) sendOutput(frames *wire.Framer, kind wire.FrameType, file *os.File) {
	chunk := make([]byte, wire.MaxChunk)
	send := func(n int) {
		c.sending.Lock()
		defer c.sending.Unlock()
		_ = frames.Write(kind, chunk[:n]) // receiveInput notices a broken stream
	}
	n, err := file.Read(chunk)
	for ; err == nil; n, err = file.Read(chunk) {
		send(n)
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		for total := 0; total < maxPipe; total += n {
			err = withDescriptor(file, func(fd int) (err error) {
				n, err = unix.Read(fd, chunk)
				return err
			})
			if err != nil || n == 0 {
				break
			}
			send(n)
		}
	}
	// A server left in the background must not die of SIGPIPE when it logs.
	go func() {
		<-c.child.exited
		for {
			_ = file.SetReadDeadline(time.Time{})
			if _, err := io.Copy(io.Discard, file); !errors.Is(err, os.ErrDeadlineExceeded) {
				break
			}
		}
		_ = file.Close()
	}()
}

func (c *command) control(control wire.Control) error {
	switch {
	case control.Signal != 0:
		return c.child.signal(syscall.Signal(control.Signal))
	case control.Resize != nil && c.stdio.terminal:
		_ = c.stdio.resize(*control.Resize) // fails once the command has exited
		if c.limits.kernel == gVisor {
			c.child.announceResize()
		}
	case control.Abandon != 0:
		_ = c.output(control.Abandon).Close() // likewise
	}
	return nil
}
