//go:build linux

package credential

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"runtime/debug"
	"syscall"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
	"golang.org/x/sys/unix"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/inspect"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/layout"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/systemd"
)

const (
	// Unit runs the inspecting proxy.
	Unit = "sandfleet-inspect.service"

	// proxyUser needs no account. It is from a range that systemd leaves unassigned.
	proxyUser = 65522
	// stopGrace is how long requests that are under way have to finish.
	stopGrace = 10 * time.Second
	// The kernel ends the proxy at memoryLimit. Go collects eagerly from softMemoryLimit.
	softMemoryLimit = inspect.Budget * 3 / 2
	memoryLimit     = 1 << 30
)

// The unit's capabilities are needed only at start-up, and are lost when Serve gives up root.
func unit() systemd.Unit {
	return systemd.Unit{Name: Unit, Text: `[Unit]
Description=sandfleet inspecting proxy
Before=` + layout.Service + ` docker.service containerd.service
StartLimitIntervalSec=0

[Service]
Type=notify
ExecStart=` + layout.Agent + ` agent inspect
Restart=always
RestartSec=500ms
TimeoutStopSec=20
MemoryMax=` + fmt.Sprint(memoryLimit) + `
MemorySwapMax=0
LimitCORE=0
LimitNOFILE=65536
NoNewPrivileges=yes
CapabilityBoundingSet=CAP_SETUID CAP_SETGID CAP_CHOWN
RestrictAddressFamilies=AF_UNIX
RestrictNamespaces=yes
LockPersonality=yes
MemoryDenyWriteExecute=yes
SystemCallArchitectures=native

[Install]
WantedBy=multi-user.target
`}
}

// HandoverSocket is where the gateway's service passes connections to the proxy.
func HandoverSocket() string { return filepath.Join(layout.InspectionRun, "handover.sock") }
func controlSocket() string  { return filepath.Join(layout.InspectionRun, "control.sock") }

// Serve is the body of Unit. It reads the keys as root, and gives root up before
// it reads a byte from any sandbox. Only gatewayUser may hand it connections.
func Serve(ctx context.Context, gatewayUser int) error {
	// Listen before reading the configuration, so that a change made meanwhile arrives on the control socket.
	handovers, err := listen(HandoverSocket(), gatewayUser)
	if err != nil {
		return err
	}
	control, err := listen(controlSocket(), 0)
	if err != nil {
		return err
	}
	config, err := loadForPool()
	if err != nil {
		return err
	}
	proxy := &inspect.Proxy{Brought: brought}
	if proxy.Program, err = os.Executable(); err != nil {
		return err
	}
	const id = proxyUser
	if err := errors.Join(syscall.Setgroups(nil), syscall.Setresgid(id, id, id), syscall.Setresuid(id, id, id), unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0)); err != nil {
		return fmt.Errorf("give up root: %w", err)
	}
	if err := proxy.Configure(config); err != nil {
		return err
	}
	debug.SetMemoryLimit(softMemoryLimit)
	failed := make(chan error, 1)
	go func() { failed <- proxy.Serve(handovers, control) }()
	_, _ = daemon.SdNotify(false, daemon.SdNotifyReady)
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	for end := time.Now().Add(stopGrace); !proxy.Idle() && time.Now().Before(end); {
		time.Sleep(20 * time.Millisecond)
	}
	return nil
}

func listen(path string, owner int) (*net.UnixListener, error) {
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.RemoveAll(path)); err != nil {
		return nil, err
	}
	defer syscall.Umask(syscall.Umask(0o177))
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: path, Net: "unix"})
	if err != nil {
		return nil, err
	}
	return listener, os.Chown(path, owner, -1)
}
