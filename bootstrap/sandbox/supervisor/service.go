//go:build linux

package supervisor

import (
	"bytes"
	"context"
	"fmt"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/guest/wire"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

const (
	// serviceTag names the profile's service among a sandbox's detached commands.
	serviceTag = "service"
	// quotedOutput is how much of a failed service's last output its error holds.
	quotedOutput = 600
	quoteTimeout = 5 * time.Second
)

// startService returns once the service accepts connections.
func (g *guest) startService(ctx context.Context, service spec.Service) error {
	if err := g.limitCPU(g.limits.CPUs()); err != nil {
		return err
	}
	output, err := g.client.Launch(ctx, wire.Command{Args: service.Command, Tag: serviceTag})
	if err != nil {
		return spec.Fail("start the profile's service", err, "")
	}
	output.Close()
	command := wire.Selector{ID: output.ID}
	if err := g.awaitPort(ctx, service, command); err != nil {
		return spec.Fail("start the profile's service", fmt.Errorf("%w; %s", err, g.lastOutput(ctx, command)),
			"Check service.command and service.ready_port, or raise service.ready_timeout.")
	}
	return nil
}

func (g *guest) awaitPort(ctx context.Context, service spec.Service, command wire.Selector) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	defer time.AfterFunc(service.ReadyTimeout, func() {
		fail(fmt.Errorf("port %d did not open within %s", service.ReadyPort, service.ReadyTimeout))
	}).Stop()
	go func() {
		// A command that succeeds may have left its server in the background.
		if exit, err := g.client.Wait(ctx, command); err == nil && exit.Code != 0 {
			fail(fmt.Errorf("it ended with exit code %d before port %d opened", exit.Code, service.ReadyPort))
		}
	}()
	for pause := 5 * time.Millisecond; ; pause = min(pause+pause/4, 250*time.Millisecond) {
		conn, err := g.client.Dial(ctx, service.ReadyPort)
		if err == nil {
			return conn.Close()
		}
		if wire.CodeOf(err) != wire.PortClosed {
			return err
		}
		if !sleep(ctx, pause) {
			return context.Cause(ctx)
		}
	}
}

func (g *guest) lastOutput(ctx context.Context, command wire.Selector) string {
	ctx, cancel := context.WithTimeout(ctx, quoteTimeout)
	defer cancel()
	end, err := g.client.Attach(ctx, wire.Attach{Command: command, Offset: wire.FromNow})
	if err != nil {
		return "its output is lost"
	}
	end.Close()
	var text []byte
	if output, err := g.client.Attach(ctx, wire.Attach{Command: command, Offset: max(end.Offset-quotedOutput, 0)}); err == nil {
		defer output.Close()
		for _, data, err := output.Next(); err == nil && len(text) < quotedOutput; _, data, err = output.Next() {
			text = append(text, data...)
		}
	}
	if text = bytes.TrimSpace(text); len(text) == 0 {
		return "it printed nothing"
	}
	return "its last output: " + spec.Printable(string(text[:min(len(text), quotedOutput)]))
}
