//go:build linux

package egress

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"syscall"
	"unsafe"

	"github.com/coreos/go-systemd/v22/activation"
	"github.com/coreos/go-systemd/v22/daemon"
	"golang.org/x/sys/unix"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/service"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/layout"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/systemd"
)

// serviceUser needs no account. It is from a range that systemd leaves
// unassigned, so, unlike the user nobody, it is shared with no other process.
const serviceUser = 65521

// unit has none of systemd's filesystem protections, because they would
// hide the gateway's mount from the host. The service gives up root instead.
func unit() systemd.Unit {
	return systemd.Unit{Name: Unit, Text: `[Unit]
Description=sandfleet egress gateway
Before=` + layout.Service + ` docker.service containerd.service
StartLimitIntervalSec=0

[Service]
Type=notify
ExecStart=` + layout.Agent + ` agent egress
Restart=always
RestartSec=500ms
TimeoutStopSec=10
FileDescriptorStoreMax=4
LimitNOFILE=524288
NoNewPrivileges=yes
CapabilityBoundingSet=CAP_NET_ADMIN CAP_NET_RAW CAP_NET_BIND_SERVICE CAP_SYS_ADMIN CAP_SETUID CAP_SETGID CAP_CHOWN
RestrictAddressFamilies=AF_UNIX AF_INET AF_INET6 AF_NETLINK
RestrictNamespaces=net
LockPersonality=yes
MemoryDenyWriteExecute=yes
SystemCallArchitectures=native

[Install]
WantedBy=multi-user.target
`}
}

// Serve is the body of Unit. It sets the gateway up as root, and gives root up
// before it reads a byte from any sandbox.
func Serve(ctx context.Context) error {
	inherited := activation.Files(true)
	if err := install(ctx); err != nil {
		return err
	}
	// Others may pass through logDir to the counters, but not read the events.
	for dir, mode := range map[string]os.FileMode{logDir(): 0o711, grantDir(): 0o700, narrowingDir(): 0o700, theUplink().Dir: 0o755} {
		if err := errors.Join(os.MkdirAll(dir, mode), os.Chown(dir, serviceUser, serviceUser)); err != nil {
			return err
		}
	}
	program, err := os.Stat("/proc/self/exe")
	if err != nil {
		return err
	}
	outdated := func() bool {
		installed, err := os.Stat(layout.Agent)
		return err == nil && !os.SameFile(installed, program)
	}
	s, err := service.Open(service.Config{
		Gateway: theGateway(), Catalog: policies(), Uplink: theUplink(),
		LogDir: logDir(), GrantDir: grantDir(), NarrowingDir: narrowingDir(), FeedDir: feedDir(), PasswordFile: passwordFile(),
		Outdated: outdated, Keep: keepInSystemd, Inherited: inherited,
	})
	if err != nil {
		return err
	}
	if err := dropPrivileges(); err != nil {
		return fmt.Errorf("give up root: %w", err)
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	go func() {
		defer stop()
		awaitUpgrade(ctx, outdated, s.Busy)
	}()
	return s.Run(ctx, func() {
		_, _ = daemon.SdNotify(false, "FDSTOREREMOVE=1\nFDNAME="+handoverName)
		_, _ = daemon.SdNotify(false, daemon.SdNotifyReady)
		debug.FreeOSMemory()
	})
}

// dropPrivileges leaves only CAP_NET_ADMIN, for grants and the uplink's upkeep.
func dropPrivileges() error {
	if _, _, errno := syscall.AllThreadsSyscall(unix.SYS_PRCTL, unix.PR_SET_KEEPCAPS, 1, 0); errno != 0 {
		return errno
	}
	const id = serviceUser
	if err := errors.Join(syscall.Setgroups(nil), syscall.Setresgid(id, id, id), syscall.Setresuid(id, id, id)); err != nil {
		return err
	}
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	sets := [2]unix.CapUserData{{Effective: 1 << unix.CAP_NET_ADMIN, Permitted: 1 << unix.CAP_NET_ADMIN}}
	if _, _, errno := syscall.AllThreadsSyscall(unix.SYS_CAPSET, uintptr(unsafe.Pointer(&header)), uintptr(unsafe.Pointer(&sets)), 0); errno != 0 {
		return errno
	}
	return nil
}
