//go:build linux

package api

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/signal"
	"runtime/debug"
	"strconv"
	"syscall"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/api/cluster"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/guest/wire"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/layout"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/control"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

const (
	// softMemoryLimit makes the collector work harder well before the unit's MemoryMax.
	softMemoryLimit = 768 << 20
	upgradeInterval = time.Second
	// upgradePatience is how long the process waits to be idle before it restarts for a new agent.
	upgradePatience = 5 * time.Minute
	// stopPatience is how long requests have to finish while no new ones are taken.
	stopPatience = 2 * time.Second
)

// Run is the body of the API's unit. It opens the port as root, and gives root up
// before it accepts a connection. SIGHUP makes it read its configuration again. It
// returns when it needs a restart, which systemd sees to.
func Run(ctx context.Context) error {
	ctx, stop := signal.NotifyContext(ctx, syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	reload := make(chan os.Signal, 1)
	signal.Notify(reload, syscall.SIGHUP)
	debug.SetMemoryLimit(softMemoryLimit)

	program, err := os.Stat("/proc/self/exe")
	if err != nil {
		return err
	}
	server := New(askDaemon, func(request control.Request) wire.Calls { return control.Reach(request).Calls })
	address, err := server.load()
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	const id = layout.APIUser
	if err := errors.Join(syscall.Setgroups(nil), syscall.Setresgid(id, id, id), syscall.Setresuid(id, id, id)); err != nil {
		return fmt.Errorf("give up root: %w", err)
	}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	defer server.shutDown()
	_, _ = daemon.SdNotify(false, daemon.SdNotifyReady)
	debug.FreeOSMemory()

	lastCurrent := time.Now()
	for tick := time.Tick(upgradeInterval); ; {
		select {
		case <-ctx.Done():
			return nil
		case err := <-failed:
			return err
		case <-reload:
			if now, err := server.load(); err != nil {
				slog.Error("keeping the previous configuration", "error", err)
			} else if now != address {
				return nil // opening the new port may need root
			}
		case <-tick:
			if current, err := os.Stat(layout.Agent); err != nil || os.SameFile(current, program) {
				lastCurrent = time.Now()
			} else if server.Edge.Idle() || time.Since(lastCurrent) > upgradePatience {
				return nil
			}
		}
	}
}

// load configures the server from its file, and returns the address to listen on.
func (s *Server) load() (string, error) {
	data, err := os.ReadFile(layout.APIConfig())
	if err != nil {
		return "", err
	}
	var config spec.APIConfig
	if err := json.Unmarshal(data, &config); err != nil {
		return "", fmt.Errorf("read %s: %w", layout.APIConfig(), err)
	}
	if config.Format > spec.Format {
		return "", spec.NewerFormat(config.Format)
	}
	return net.JoinHostPort(config.ListenAddress, strconv.Itoa(config.Port)), s.Configure(config)
}

func (s *Server) shutDown() {
	ctx, cancel := context.WithTimeout(context.Background(), stopPatience)
	defer cancel()
	_ = s.HTTP.Shutdown(ctx) // streams that are still open end with the process, and their commands run on
}

func askDaemon(ctx context.Context, call cluster.Call) (reply control.Reply, err error) {
	var file *os.File
	if call.Task != nil {
		reply, err = control.Perform(ctx, call.Request, *call.Task, nil, nil)
	} else if reply, file, err = control.Ask(ctx, call.Request); file != nil {
		_ = file.Close()
	}
	if cluster.NeverSent(err) {
		err = control.Endf(control.Refused, "the host's agent is not running: try again").Because(cluster.ReasonUnreachable)
	}
	return reply, err
}
