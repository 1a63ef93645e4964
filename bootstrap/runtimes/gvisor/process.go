//go:build linux

package gvisor

import (
	"io"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/guest/wire"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/runtimes/gvisor/trace"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/runtimes/machine"
)

// A process is `runsc run` or `runsc restore`. The sandbox's kernel and its file server are its
// children and die with it, as it dies with us.
type process struct {
	config machine.Config
	cmd    *exec.Cmd
	stream *os.File
	sink   *trace.Sink
	log    machine.Log
	ended  chan error
	// frozen is set from Save until Thaw.
	frozen bool
}

func start(cmd *exec.Cmd, config machine.Config, mounts privateMounts, sink *trace.Sink) (*process, error) {
	stream, guest, err := machine.NewStream()
	if err != nil {
		return nil, err
	}
	defer guest.Close()
	p := &process{config: config, cmd: cmd, stream: stream, sink: sink, ended: make(chan error, 1)}

	cmd.Env, cmd.Dir = []string{}, "/"
	// The init's connection is standard input, which a checkpoint can restore.
	// The outputs are pipes, because runsc gives its standard files to nobody
	// and would do that to /dev/null.
	cmd.Stdin, cmd.Stdout, cmd.Stderr = guest, &p.log, &p.log
	if slices.Contains(cmd.Args, firstInitFlag) {
		cmd.Stdin, cmd.ExtraFiles = strings.NewReader(""), []*os.File{guest}
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	// The pipes close when the last of runsc's children has died.
	cmd.WaitDelay = 2 * time.Second

	started := make(chan error, 1)
	go func() {
		err := mounts.around(func() error {
			// Pdeathsig follows the parent's thread, so nothing else may end it.
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			if err := config.Start(cmd); err != nil {
				return err
			}
			started <- nil
			p.ended <- cmd.Wait()
			return nil
		})
		if err != nil {
			started <- err
		}
	}()
	if err := <-started; err != nil {
		_ = p.stream.Close()
		return nil, err
	}
	return p, nil
}

func (p *process) Stream() io.ReadWriteCloser { return p.stream }

func (*process) Traits() wire.Traits {
	return wire.Traits{Cgroup: wire.CgroupV1Pids, CoveredTmp: true, SilentResize: true}
}

func (p *process) Kill() { _ = p.cmd.Process.Kill() }

// ForksRefused counts the times that the guest has run into its process limit,
// which gVisor's pids controller does not tell the init.
func (p *process) ForksRefused() uint64 { return p.sink.ForksRefused() }

func (p *process) Wait() error {
	err := <-p.ended
	p.sink.Close()
	return p.log.Explain("runsc", err)
}
