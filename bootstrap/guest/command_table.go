//go:build linux

package guest

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/guest/wire"
)

const (
	// endedOutputKept bounds the output of all commands that have ended. The
	// oldest lose theirs first.
	endedOutputKept = 4 * wire.OutputKept

	// A list shows this many bytes of a command's Args, and of its Env. Encoded,
	// they must fit in a frame. Far less is kept of a command that has ended.
	listedWhileRunning = 8 << 10
	listedOnceEnded    = 256
	maxTag             = 256
)

// commandTable holds the commands that run, and the detached ones that have ended.
type commandTable struct {
	mu sync.Mutex
	// attached holds the commands that are not detached, by their own numbers.
	attached     map[uint64]*command
	lastAttached uint64
	// detached is indexed by ID minus one.
	detached []*record
	// withOutput lists the ended commands that still have their output, oldest first.
	withOutput []*command
	outputKept int
}

// record is a detached command and its description. The table's lock guards info.
type record struct {
	*command
	info wire.CommandInfo
}

// start starts a command, and sends its output for as long as the host reads it.
func (t *commandTable) start(host call, box *sandbox, request wire.Command) error {
	if len(request.Tag) > maxTag {
		return fmt.Errorf("a command's tag takes at most %d bytes", maxTag)
	}
	c, err := startCommand(box, request)
	if err != nil {
		return err
	}
	reader := c.log.Load().reader(0, true)
	id, finish := t.add(c, request)
	go func() {
		c.collect(request.Timeout)
		finish()
	}()
	return c.send(host, id, reader, !c.detached)
}

// add returns the command's ID, and what to call once it has ended.
func (t *commandTable) add(c *command, request wire.Command) (uint64, func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if c.detached {
		request.Args, request.Env = clip(request.Args, listedWhileRunning), clip(request.Env, listedWhileRunning)
		r := &record{c, wire.CommandInfo{ID: uint64(len(t.detached)) + 1, PID: c.child.pid, Command: request, Started: time.Now()}}
		t.detached = append(t.detached, r)
		return r.info.ID, func() { t.shrink(r) }
	}
	if t.attached == nil {
		t.attached = map[uint64]*command{}
	}
	t.lastAttached++
	id := t.lastAttached
	t.attached[id] = c
	return id, func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		delete(t.attached, id)
	}
}

// shrink lets go of most of a command that has ended.
func (t *commandTable) shrink(r *record) {
	t.mu.Lock()
	defer t.mu.Unlock()
	r.info.Command.Args, r.info.Command.Env = clip(r.info.Command.Args, listedOnceEnded), nil
	t.withOutput, t.outputKept = append(t.withOutput, r.command), t.outputKept+r.log.Load().size()
	for ; t.outputKept > endedOutputKept; t.withOutput = t.withOutput[1:] {
		oldest := t.withOutput[0].log.Load()
		t.withOutput[0].log.Store(oldest.emptied()) // its readers keep the full one
		t.outputKept -= oldest.size()
	}
}

// clip copies the first bytes of a list. Each word counts for a few more than it has.
func clip(words wire.Strings, budget int) (kept wire.Strings) {
	for _, word := range words {
		if len(word) > budget {
			return append(kept, word[:max(budget, 0)]+"...")
		}
		kept, budget = append(kept, word), budget-len(word)-4
	}
	return kept
}

func (t *commandTable) find(selector wire.Selector) (*command, uint64, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, r := range slices.Backward(t.detached) {
		if selector.ID == r.info.ID || selector.PID == r.info.PID || selector.Tag != "" && selector.Tag == r.info.Command.Tag {
			return r.command, r.info.ID, nil
		}
	}
	return nil, 0, &wire.Error{Code: wire.NoSuchCommand, Message: "the sandbox has no such detached command"}
}

func (t *commandTable) findRunning(selector wire.Selector) (*command, error) {
	c, id, err := t.find(selector)
	if err == nil && c.hasEnded() {
		return nil, &wire.Error{Code: wire.Ended, Message: fmt.Sprintf("command %d has ended, with exit code %d", id, c.exit.Code)}
	}
	return c, err
}

func (t *commandTable) attach(host call, attach wire.Attach) error {
	c, id, err := t.find(attach.Command)
	if err != nil {
		return err
	}
	if !attach.ExitOnly {
		return c.send(host, id, c.log.Load().reader(attach.Offset, attach.Follow), false)
	}
	_ = host.Answer(wire.Reply{Process: id, PID: c.child.pid}, nil)
	hungUp := make(chan struct{})
	go func() {
		_ = wire.Copy(io.Discard, host.stream)
		close(hungUp)
	}()
	select {
	case <-c.ended:
		return host.WriteJSON(wire.FrameExit, c.exit)
	case <-hungUp:
		return nil
	}
}

// send gives the host a reader's output, and then the exit if that was all of it.
func (c *command) send(host call, id uint64, reader *logReader, withInput bool) error {
	defer reader.close()
	_ = host.Answer(wire.Reply{Process: id, PID: c.child.pid, Offset: reader.offset}, nil)
	go func() {
		if withInput {
			c.takeInput(host)
		} else {
			_ = wire.Copy(io.Discard, host.stream)
		}
		reader.close()
	}()
	for kind, data := reader.next(); len(data) > 0; kind, data = reader.next() {
		if err := host.Write(kind, data); err != nil {
			return err
		}
	}
	if reader.sawEnd() {
		return host.WriteJSON(wire.FrameExit, c.exit)
	}
	return host.Answer(wire.Reply{}, nil)
}

func (t *commandTable) input(host call, selector wire.Selector) error {
	c, err := t.findRunning(selector)
	if err != nil {
		return err
	}
	_ = host.Answer(wire.Reply{}, nil)
	if err = host.ReadInto(c.stdio.ours[unix.Stdin]); err != nil && !errors.Is(err, wire.ErrGone) {
		err = &wire.Error{Code: wire.InputClosed, Message: "the command's input is closed"}
	}
	return host.Answer(wire.Reply{}, err)
}

func (t *commandTable) control(control wire.Control) error {
	if control.Command != (wire.Selector{}) {
		c, err := t.findRunning(control.Command)
		if err != nil {
			return err
		}
		return c.control(control)
	}
	t.mu.Lock()
	c := t.attached[control.Process]
	t.mu.Unlock()
	if c == nil {
		return nil // it has just ended
	}
	return c.control(control)
}

func (t *commandTable) list(host call) error {
	t.mu.Lock()
	infos := make([]wire.CommandInfo, len(t.detached))
	for i, r := range t.detached {
		if infos[i] = r.info; r.hasEnded() {
			infos[i].Exit = &r.exit
		}
	}
	t.mu.Unlock()
	_ = host.Answer(wire.Reply{}, nil)
	for _, info := range infos {
		if err := host.WriteJSON(wire.FrameItem, info); err != nil {
			return err
		}
	}
	return host.Answer(wire.Reply{}, nil)
}

func (t *commandTable) running() (commands []*command) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, c := range t.attached {
		commands = append(commands, c)
	}
	for _, r := range t.detached {
		commands = append(commands, r.command)
	}
	return slices.DeleteFunc(commands, (*command).hasEnded)
}

func (t *commandTable) kill(doomed func(*command) bool) {
	for _, c := range t.running() {
		if doomed(c) {
			_ = c.child.signal(syscall.SIGKILL)
		}
	}
}
