//go:build linux

package agent

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/agent/api"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/agent/pool"
)

// Session serves the provider on standard input and output. Without root it can
// only read, through the daemon.
func Session(ctx context.Context) error {
	// A change under way is undone before the session ends, however it is ended.
	ctx, stop := signal.NotifyContext(ctx, syscall.SIGHUP, syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) // unlike Ignore, children do not inherit it
	if os.Geteuid() != 0 {
		return api.ServeStdio(ctx, api.Daemon().Handler())
	}
	if err := Detach(); err != nil {
		return err
	}
	defer pool.DiscardDelivery()
	e := NewEngine()
	defer e.Close()
	return api.ServeStdio(ctx, api.Handler(e))
}

// Detach drops what a login's settings would otherwise pass on to our files.
func Detach() error {
	syscall.Umask(0o022)
	return os.Chdir("/")
}
