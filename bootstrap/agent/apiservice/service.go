//go:build linux

package apiservice

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/coreos/go-systemd/v22/dbus"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/layout"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/store"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/systemd"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

const (
	readJournal = "Read `journalctl -u " + layout.APIService + "` on the host."

	statusTimeout = 10 * time.Second
	// restartPatience covers a process that restarts itself, as after an upgrade.
	restartPatience = 5 * time.Second
)

// unit starts as root only to open the port and to become layout.APIUser, which
// leaves it no capability. It can write no file.
func unit() systemd.Unit {
	return systemd.Unit{Name: layout.APIService, Text: `[Unit]
Description=sandfleet network API
RequiresMountsFor=` + layout.Data + ` ` + layout.Programs + `
After=network.target ` + layout.Service + `
StartLimitIntervalSec=0

[Service]
Type=notify
ExecStart=` + layout.Agent + ` agent api
Restart=always
RestartSec=200ms
TimeoutStopSec=10
MemoryMax=1G
TasksMax=512
LimitNOFILE=65536
LimitCORE=0
NoNewPrivileges=yes
CapabilityBoundingSet=CAP_NET_BIND_SERVICE CAP_SETUID CAP_SETGID
ProtectSystem=strict
ProtectHome=yes
InaccessiblePaths=-/tmp -/var/tmp -/dev/shm
PrivateDevices=yes
ProtectControlGroups=yes
ProtectKernelModules=yes
ProtectKernelTunables=yes
RestrictAddressFamilies=AF_UNIX AF_INET AF_INET6
RestrictNamespaces=yes
RestrictRealtime=yes
LockPersonality=yes
MemoryDenyWriteExecute=yes
SystemCallArchitectures=native
SystemCallFilter=@system-service
SystemCallErrorNumber=EPERM

[Install]
WantedBy=multi-user.target
`}
}

// local is where this host reaches its own API.
func (c *config) local() string {
	address := cmp.Or(c.ListenAddress, "127.0.0.1")
	if net.ParseIP(address).IsUnspecified() {
		address = "127.0.0.1"
	}
	return net.JoinHostPort(address, strconv.Itoa(c.Port))
}

// client uses no proxy, and keeps no connection.
func client(config *tls.Config) *http.Client {
	return &http.Client{Transport: &http.Transport{TLSClientConfig: config, DisableKeepAlives: true}}
}

// status asks the API's process at endpoint what it serves, over the mutual TLS that peers use.
func (c *config) status(ctx context.Context, endpoint, pin string) (status spec.APIStatus, err error) {
	ctx, cancel := context.WithTimeout(ctx, statusTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+endpoint+spec.APIStatusPath, nil)
	if err != nil {
		return status, err
	}
	response, err := client(c.identity.PeerClient(pin)).Transport.RoundTrip(request)
	if err != nil {
		return status, err
	}
	defer response.Body.Close()
	err = json.NewDecoder(io.LimitReader(response.Body, 4<<10)).Decode(&status)
	return status, err
}

func (c *config) checkService(ctx context.Context) error {
	for deadline := time.Now().Add(restartPatience); ; time.Sleep(20 * time.Millisecond) {
		status, err := c.status(ctx, c.local(), c.self.Pin)
		switch {
		case err == nil && status.Hash == spec.Hash(c.API):
			return nil
		case time.Now().Before(deadline) && ctx.Err() == nil:
		case err != nil:
			return fmt.Errorf("%s does not answer on %s", layout.APIService, c.local())
		default:
			return errors.New(layout.APIService + " runs with another configuration")
		}
	}
}

// startService has a running process read its configuration again, and restarts it only if that fails.
func (c *config) startService(ctx context.Context) error {
	if _, err := c.status(ctx, c.local(), c.self.Pin); err == nil && unit().Install(ctx, false) == nil && reload(ctx) == nil && c.checkService(ctx) == nil {
		return nil
	}
	if err := unit().Install(ctx, true); err != nil {
		listener, listenErr := net.Listen("tcp", net.JoinHostPort(c.ListenAddress, strconv.Itoa(c.Port)))
		if listenErr != nil {
			return spec.Fail("open the API's port", listenErr, "Choose another port or listen_address, or stop what listens there.")
		}
		return errors.Join(err, listener.Close())
	}
	if err := c.checkService(ctx); err != nil {
		return spec.Fail("start the API", err, readJournal)
	}
	return nil
}

func reload(ctx context.Context) error {
	conn, err := systemd.Connect(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	return conn.KillUnitWithTarget(ctx, layout.APIService, dbus.Main, int32(syscall.SIGHUP))
}

// checkPeers returns the error for each peer that this host cannot reach, by the peer's name.
func checkPeers(ctx context.Context) (map[string]string, error) {
	var stored spec.APIConfig
	if err := store.ReadJSON(layout.APIConfig(), &stored); err != nil {
		return nil, err
	}
	c, err := newConfig(stored.API)
	if err != nil {
		return nil, err
	}
	var mu sync.Mutex
	var asked sync.WaitGroup
	unreachable := map[string]string{}
	for _, peer := range c.Peers {
		if peer == c.self {
			continue
		}
		asked.Go(func() {
			if _, err := c.status(ctx, c.Endpoint(peer), peer.Pin); err != nil {
				mu.Lock()
				defer mu.Unlock()
				unreachable[peer.Name] = err.Error()
			}
		})
	}
	asked.Wait()
	return unreachable, nil
}
