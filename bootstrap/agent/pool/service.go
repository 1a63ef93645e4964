//go:build linux

package pool

import (
	"context"
	"errors"
	"net"
	"strconv"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/access"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/layout"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/systemd"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// service shares the host's mount namespace, because sandboxes outlive it.
var service = systemd.Unit{Name: layout.Service, Text: `[Unit]
Description=sandfleet agent
RequiresMountsFor=` + layout.Data + ` ` + layout.Programs + `
StartLimitIntervalSec=0

[Service]
Type=notify
ExecStart=` + layout.Agent + ` agent daemon
Restart=always
RestartSec=1
KillMode=process
OOMScoreAdjust=-500
LimitNOFILE=65536

[Install]
WantedBy=multi-user.target
`}

// checkService asks the kernel which program listens on the daemon's socket.
func checkService(ctx context.Context, agent spec.Digest) error {
	dialer := net.Dialer{Timeout: 5 * time.Second}
	conn, err := dialer.DialContext(ctx, "unix", layout.ReportSocket)
	if err != nil {
		return errors.New(layout.Service + " is not running")
	}
	defer conn.Close()
	peer, err := access.Identify(conn)
	if err != nil {
		return err
	}
	if !runs(strconv.Itoa(int(peer.PID)), agent) {
		return errors.New(layout.Service + " does not run the installed agent")
	}
	return nil
}

// startService restarts a daemon only if it is not the right one.
func startService(ctx context.Context, agent spec.Digest) error {
	if err := service.Install(ctx, checkService(ctx, agent) != nil); err != nil {
		return err
	}
	if err := checkService(ctx, agent); err != nil {
		return spec.Fail("prove the agent", err, "Read `journalctl -u "+layout.Service+"` on the host.")
	}
	return nil
}
