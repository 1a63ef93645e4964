//go:build linux

package guest

import (
	"errors"
	"io"
	"os"
	"slices"
	"sync"
	"sync/atomic"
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
	box      *sandbox
	detached bool
	child    *child
	stdio    *stdio
	log      atomic.Pointer[outputLog]
	before   tally
	// timedOut and killed say that the init sent SIGKILL, at the timeout or on request.
	timedOut, killed atomic.Bool
	// standsIn says that the command runs as the stand-in for root.
	standsIn bool

	// exit may be read once ended is closed, and all output is then in the log.
	ended chan struct{}
	exit  wire.Exit
}

func startCommand(box *sandbox, request wire.Command) (*command, error) {
	account, err := box.account(request.User)
	if err != nil {
		return nil, err
	}
	p := program{args: request.Args, dir: box.resolve(account, request.Dir), user: account, terminal: request.Terminal != nil}
	if len(p.args) == 0 {
		p.args = slices.Concat(box.image.Entrypoint, box.image.Cmd)
	}
	var terminalEnv []string
	if p.terminal {
		terminalEnv = []string{"TERM=xterm"}
	}
	p.env = mergeEnv(terminalEnv, box.environment(account), request.Env)

	c := &command{box: box, detached: request.Detached, standsIn: account.standsIn, before: box.limits.tally(), ended: make(chan struct{})}
	if c.child, c.stdio, err = box.launch(p, request.Terminal); err != nil {
		return nil, err
	}
	c.log.Store(newOutputLog(request.Detached))
	if request.Detached && !request.KeepInput && !p.terminal {
		c.stdio.endInput()
	}
	return c, nil
}

// launch starts a process on new pipes, or on a new terminal of the given size.
func (s *sandbox) launch(p program, terminal *wire.Size) (*child, *stdio, error) {
	stdio, err := openStdio(p.user, terminal)
	if err != nil {
		return nil, nil, err
	}
	defer stdio.closeTheirs()
	p.stdio = stdio.theirs
	if len(p.args) > 0 && p.args[0] == wire.InitPath {
		p.file = s.initFile
	}
	started, err := s.start(p)
	if err != nil {
		stdio.closeOurs()
	}
	return started, stdio, err
}

// collect copies the command's output to its log until it has exited, and
// kills it after the timeout, if that is not zero.
func (c *command) collect(timeout time.Duration) {
	if timeout > 0 {
		defer time.AfterFunc(timeout, func() {
			c.timedOut.Store(true)
			_ = c.child.signal(syscall.SIGKILL)
		}).Stop()
	}
	log := c.log.Load()
	var outputs sync.WaitGroup
	var watchers []*denialWatcher
	for _, kind := range []wire.FrameType{wire.FrameStdout, wire.FrameStderr} {
		if file := c.output(kind); file != nil {
			var to io.Writer = logWriter{log, kind}
			if c.standsIn {
				watcher := &denialWatcher{}
				to, watchers = io.MultiWriter(watcher, to), append(watchers, watcher)
			}
			outputs.Go(func() { c.collectFrom(file, to) })
		}
	}

	<-c.child.exited
	c.exit = c.child.exit
	c.exit.TimedOut = c.timedOut.Load() && c.exit.Signal == int(syscall.SIGKILL)
	c.exit.Hits = c.box.limits.hitsSince(c.before)
	// Otherwise an earlier kill of some other process would be taken for the cause.
	c.exit.Hits.Memory = c.exit.Hits.Memory && !c.killed.Load()
	log.releaseReserve()
	for _, file := range c.stdio.ours {
		_ = file.SetDeadline(time.Unix(0, 1)) // wakes whoever reads or writes; fails if closed already
	}
	outputs.Wait()
	c.exit.WantedRoot = c.exit.Code != 0 && slices.ContainsFunc(watchers, (*denialWatcher).seen)
	if !c.stdio.terminal {
		c.stdio.endInput()
	}
	log.close(func() { close(c.ended) })
}

func (c *command) collectFrom(file *os.File, log io.Writer) {
	err := wire.Copy(log, file)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		_ = wire.Copy(log, io.LimitReader(unwaitingReader{file}, maxPipe))
	} else if !c.stdio.terminal {
		_ = file.Close()
		return
	}
	// A server left in the background must not die of SIGPIPE when it logs.
	go func() {
		<-c.ended
		_ = file.SetReadDeadline(time.Time{})
		_ = wire.Copy(io.Discard, file)
		_ = file.Close()
	}()
}

// unwaitingReader reads what a file holds now, whatever its deadline.
type unwaitingReader struct{ file *os.File }

func (r unwaitingReader) Read(p []byte) (n int, err error) {
	err = withDescriptor(r.file, func(fd int) (err error) {
		n, err = unix.Read(fd, p)
		return err
	})
	if err != nil || n == 0 {
		return 0, io.EOF
	}
	return n, nil
}

func (c *command) output(kind wire.FrameType) *os.File {
	if kind == wire.FrameStdout {
		return c.stdio.ours[unix.Stdout]
	}
	return c.stdio.ours[unix.Stderr]
}

func (c *command) hasEnded() bool {
	select {
	case <-c.ended:
		return true
	default:
		return false
	}
}

// takeInput feeds a command that is not detached, and kills it if the host hangs up.
func (c *command) takeInput(from call) {
	widen := widener(c.stdio.ours[unix.Stdin])
	for {
		_, input, err := from.Read()
		switch {
		case err != nil:
			_ = c.child.signal(syscall.SIGKILL)
			return
		case len(input) == 0:
			c.stdio.endInput()
		default:
			widen(input)
			_, _ = c.stdio.ours[unix.Stdin].Write(input) // a command need not read its input
		}
	}
}

func (c *command) control(control wire.Control) error {
	switch {
	case control.Signal != 0:
		c.killed.CompareAndSwap(false, c.detached && control.Signal == int(syscall.SIGKILL))
		return c.child.signal(syscall.Signal(control.Signal))
	case control.CloseInput:
		c.stdio.endInput()
	case control.Resize != nil && c.stdio.terminal:
		_ = c.stdio.resize(*control.Resize) // fails once the command has exited
		if c.box.traits.SilentResize {
			c.child.announceResize()
		}
	case control.Abandon != 0:
		_ = c.output(control.Abandon).Close() // likewise
	}
	return nil
}
