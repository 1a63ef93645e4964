//go:build linux

package firecracker

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/guest/wire"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/runtimes/machine"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// microVM is a running Firecracker. The jailer becomes it by exec.
type microVM struct {
	design design
	cmd    *exec.Cmd
	jail   jail
	api    *os.File
	// stream is replaced after a snapshot with memory.
	stream atomic.Pointer[net.Conn]
	// saved is set from Save until Thaw.
	saved  machine.Content
	killed atomic.Bool

	exited chan struct{}
	// These may be read once exited is closed.
	console console
	waitErr error
}

func newMicroVM(d design, cmd *exec.Cmd) *microVM {
	vm := &microVM{design: d, cmd: cmd, exited: make(chan struct{})}
	cmd.Stdout, cmd.Stderr = &vm.console, &vm.console
	return vm
}

func (vm *microVM) watch() {
	vm.waitErr = vm.cmd.Wait()
	close(vm.exited)
}

func (vm *microVM) Stream() io.ReadWriteCloser { return *vm.stream.Load() }

// call makes the requests in order, up to the first that fails.
func (vm *microVM) call(ctx context.Context, requests ...request) error {
	for _, r := range requests {
		if err := r.send(ctx, descriptorPath(vm.api)); err != nil {
			return err
		}
	}
	return nil
}

// release closes our descriptors in the jail, which keep its tmpfs in memory.
func (vm *microVM) release() { _, _ = vm.jail.Close(), vm.api.Close() }

func (*microVM) Traits() wire.Traits { return wire.Traits{OwnKernel: true, Cgroup: wire.CgroupV2} }

func (vm *microVM) Kill() {
	vm.killed.Store(true)
	_ = vm.cmd.Process.Kill() // it may have ended already
}

func (vm *microVM) Wait() error {
	<-vm.exited
	vm.release()
	switch {
	case vm.killed.Load():
		return nil
	case vm.waitErr != nil:
		return vm.explain(fmt.Errorf("firecracker ended: %w", vm.waitErr))
	case bytes.Contains(vm.console, []byte(kernelPanic)):
		return vm.explain(errors.New("the guest crashed"))
	default:
		return nil
	}
}

// explain adds what the jailer, Firecracker and the guest printed.
func (vm *microVM) explain(cause error) error {
	if summary := vm.console.summary(); summary != "" {
		return fmt.Errorf("%w; its console says: %s", cause, summary)
	}
	return fmt.Errorf("%w; its console is empty", cause)
}

const (
	consoleSize = 16 << 10
	// summarySize is large enough to include the cause that precedes an initrd's own errors.
	summarySize = 900
	kernelPanic = "Kernel panic"
)

// console keeps the end of what is written to it, which the guest controls.
type console []byte

func (c *console) Write(p []byte) (int, error) {
	*c = append(*c, p...)
	if excess := len(*c) - consoleSize; excess > 0 {
		*c = (*c)[excess:]
	}
	return len(p), nil
}

// summary is the last lines. A panic counts as the last, since all that follows
// it is a stack trace.
func (c *console) summary() string {
	var lines []string
	for line := range strings.Lines(string(*c)) {
		if line = spec.Printable(line); line != "" {
			lines = append(lines, line)
		}
		if strings.Contains(line, kernelPanic) {
			break
		}
	}
	first := len(lines)
	for size := 0; first > 0 && size < summarySize; size += len(lines[first]) + len(" | ") {
		first--
	}
	return spec.Printable(strings.Join(lines[first:], " | "))
}
