//go:build linux

package agent

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/agent/pool"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/agent/providerapi"
)

// Session serves the provider on standard input and output. Without root it can
// only read, through the daemon.
func Session(ctx context.Context) error {
	// A change under way is undone before the session ends, however it is ended.
	ctx, stop := signal.NotifyContext(ctx, syscall.SIGHUP, syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) // unlike Ignore, children do not inherit it
	if os.Geteuid() != 0 {
		return providerapi.ServeStdio(ctx, providerapi.Daemon().Handler())
	}
	if err := Detach(); err != nil {
		return err
	}
	defer pool.DiscardDelivery()
	e := NewReconciler()
	defer e.Close()
	return providerapi.ServeStdio(ctx, providerapi.Handler(e))
}

// Detach resets the umask and the working directory, so that our files do not depend on the login's.
func Detach() error {
	syscall.Umask(0o022)
	return os.Chdir("/")
}
