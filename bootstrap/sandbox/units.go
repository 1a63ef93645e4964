//go:build linux

package sandbox

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/coreos/go-systemd/v22/dbus"
	godbus "github.com/godbus/dbus/v5"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/cgroup"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/layout"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/systemd"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/ledger"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// supervisorSlackMiB is how far a busy supervisor may take its unit past the
// sandbox's memory limit. One that a caller or a guest floods is killed there.
const supervisorSlackMiB = 64

// units starts and stops the supervisors' systemd units.
type units struct {
	mu   sync.Mutex
	conn *dbus.Conn
}

func (u *units) connect(ctx context.Context) (*dbus.Conn, error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.conn != nil && u.conn.Connected() {
		return u.conn, nil
	}
	conn, err := systemd.Connect(context.WithoutCancel(ctx))
	if err != nil {
		return nil, err
	}
	// systemd drops a connection if a file descriptor arrives in one read with
	// the end of the handshake, so a call without one must come first.
	if _, err := conn.SystemStateContext(ctx); err != nil {
		conn.Close()
		return nil, fmt.Errorf("ask systemd: %w", err)
	}
	if u.conn != nil {
		u.conn.Close()
	}
	u.conn = conn
	return conn, nil
}

func (u *units) close() {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.conn != nil {
		u.conn.Close()
	}
}

// start has systemd run a supervisor with socket as its standard input. It does
// not wait: if the supervisor never runs, the socket closes.
func (u *units) start(ctx context.Context, entry ledger.Entry, socket *os.File) error {
	id := entry.ID
	conn, err := u.connect(ctx)
	if err != nil {
		return err
	}
	property := func(name string, value any) dbus.Property {
		return dbus.Property{Name: name, Value: godbus.MakeVariant(value)}
	}
	const logNotice = int32(5)
	properties := []dbus.Property{
		dbus.PropDescription("sandfleet sandbox " + string(id)),
		dbus.PropExecStart([]string{layout.Agent, "agent", "supervise", string(id)}, false),
		property("StandardInputFileDescriptor", godbus.UnixFD(socket.Fd())),
		// Go would otherwise spend memory on each of a large host's CPUs.
		property("Environment", []string{"GOMAXPROCS=2"}),
		property("Delegate", true),
		property("DelegateControllers", cgroup.Controllers),
		property("MemoryMax", uint64(entry.Recipe.Profile.Limits.MemoryMiB+supervisorSlackMiB)<<20),
		property("TasksMax", uint64(math.MaxUint64)),
		// Secrets pass through the supervisor's memory, and stay in the machine's.
		property("MemorySwapMax", uint64(0)),
		property("LimitCORE", uint64(0)),
		property("LimitCORESoft", uint64(0)),
		property("CPUWeight", cpuWeight(entry.Recipe.Profile.Reserved())),
		// At shutdown the supervisor is asked first, so that it can tell its callers.
		property("KillMode", "mixed"),
		// In a container with cgroup v1, systemd is not told that a cgroup has
		// emptied, and sits out this timeout after a supervisor's crash.
		property("TimeoutStopUSec", uint64(5*time.Second/time.Microsecond)),
		property("CollectMode", "inactive-or-failed"),
		// The journal gets the supervisor's errors and events, but no line per start and stop.
		property("LogLevelMax", logNotice),
		property("SyslogLevel", logNotice),
	}
	if entry.Recipe.Profile.Idle != nil { // it asks for time to pause at a shutdown
		properties = append(properties, property("NotifyAccess", "main"))
	}
	_, err = conn.StartTransientUnitContext(ctx, id.Unit(), "fail", properties, nil)
	// A sandbox that wakes at once may find the unit that it was paused in still stopping.
	for end := time.Now().Add(stopGrace); entry.Wakes() && isBusError(err, "UnitExists") && time.Now().Before(end); {
		time.Sleep(5 * time.Millisecond)
		_, err = conn.StartTransientUnitContext(ctx, id.Unit(), "fail", properties, nil)
	}
	if err != nil {
		return spec.Fail("start "+id.Unit(), err, "Read `journalctl -b _PID=1`.")
	}
	return nil
}

// cpuWeight makes sandboxes share busy CPUs by what they have reserved. One CPU
// weighs 100, as does each of the host's own services.
func cpuWeight(reserved spec.Shape) uint64 {
	return uint64(min(max((reserved.MilliCPUs+5)/10, 1), 10_000))
}

// kill ends all of a sandbox's processes, and returns when they are gone.
func (u *units) kill(ctx context.Context, id ledger.ID) error {
	conn, err := u.connect(ctx)
	if err != nil {
		return err
	}
	_ = conn.KillUnitWithTarget(ctx, id.Unit(), dbus.All, int32(syscall.SIGKILL)) // stopping reports what matters
	err = systemd.Await(ctx, id.Unit(), conn.StopUnitContext)
	if err == nil || isBusError(err, "NoSuchUnit") {
		return nil
	}
	return fmt.Errorf("stop %s: %w", id.Unit(), err)
}

// reap removes a sandbox that its supervisor did not. A child process does the
// cleaning, since only the command line knows the drivers.
func (u *units) reap(ctx context.Context, id ledger.ID) error {
	if !id.Exists() {
		return nil
	}
	if err := u.kill(ctx, id); err != nil {
		return err
	}
	output, err := exec.CommandContext(ctx, "/proc/self/exe", "agent", "clean", string(id)).CombinedOutput()
	if err != nil {
		return fmt.Errorf("clean up sandbox %s: %w: %s", id, err, spec.Printable(string(output)))
	}
	return nil
}

func isBusError(err error, name string) bool {
	busErr, ok := errors.AsType[godbus.Error](err)
	return ok && strings.HasSuffix(busErr.Name, "."+name)
}
