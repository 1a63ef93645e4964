package transport

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"runtime"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/transport/sshconfig"
)

const remedyReach = "Check that the machine is up, that its address and port are right, and that no firewall is in the way."

// errDropped is how an sshd beyond MaxStartups treats a connection: it hangs
// up before the key exchange.
var errDropped = errors.New("the server closed the connection before the key exchange")

// connect logs in to one hop within one ConnectTimeout, once the bastion
// before it is there. memory is for that bastion.
func (d *Dialer) connect(ctx context.Context, h *hop, memory time.Duration) (*Conn, error) {
	trust, err := d.trustFor(h)
	if err != nil {
		return nil, err
	}
	var via *Conn
	if h.via != nil {
		if via, err = d.bastion(ctx, h.via, memory); err != nil {
			return nil, err
		}
	}
	limited, cancel := context.WithTimeout(ctx, d.config.ConnectTimeout)
	defer cancel()

	dropped := false
	for backoff := 50 * time.Millisecond; ; backoff = min(2*backoff, time.Second) {
		conn, err := d.attempt(limited, h, via, trust)
		if err == nil {
			if via != nil && h.via.role == roleBastion {
				conn.bastionKey = via.hostKey
			}
			return conn, nil
		}
		if errors.Is(err, errDropped) {
			if dropped = true; pause(limited, backoff) {
				continue
			}
		}
		_, explained := errors.AsType[*spec.Failure](err)
		deadline, _ := limited.Deadline()
		switch {
		case explained:
			return nil, err
		case ctx.Err() != nil:
			return nil, interrupted(ctx, stepConnect)
		case dropped:
			return nil, fail(spec.Unreachable, stepConnect, errDropped, "Check that sshd listens on this port, and its MaxStartups and any ban on this machine's address.")
		case !time.Now().Before(deadline):
			err = fmt.Errorf("no answer from %s within %s", h.address(), d.config.ConnectTimeout)
		}
		return nil, fail(spec.Unreachable, stepConnect, err, remedyReach)
	}
}

func (d *Dialer) attempt(ctx context.Context, h *hop, via *Conn, trust *trust) (*Conn, error) {
	switch {
	case via != nil:
		tunnel, err := via.client.DialContext(ctx, "tcp", h.address())
		if err != nil {
			err = fmt.Errorf("%s %s cannot open a tunnel to %s: %w", h.via.role, h.via.address(), h.address(), err)
			if refusal, ok := errors.AsType[*ssh.OpenChannelError](err); ok && refusal.Reason == ssh.Prohibited {
				err = fail(spec.Denied, stepConnect, err, "Check AllowTcpForwarding and PermitOpen in its sshd_config.")
			}
			return nil, err
		}
		return d.login(ctx, bridge(tunnel, tunnel, func() { _ = tunnel.Close() }), h, trust)
	case h.ProxyCommand != "":
		return d.attemptByCommand(ctx, h, trust)
	}
	// The link has a keepalive of its own.
	socket, err := (&net.Dialer{KeepAlive: -1}).DialContext(ctx, h.Network, h.address())
	if err != nil {
		return nil, err
	}
	return d.login(ctx, socket, h, trust)
}

func (d *Dialer) attemptByCommand(ctx context.Context, h *hop, trust *trust) (*Conn, error) {
	line := h.ProxyCommand
	if runtime.GOOS != "windows" {
		line = "exec " + line // so that killing the shell kills the command
	}
	running, kill := context.WithCancel(d.life)
	near, far := net.Pipe()
	var stderr tail
	cmd := sshconfig.Command(running, line)
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = far, &stderr, time.Second
	stdin, err := cmd.StdinPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		kill()
		return nil, fmt.Errorf("ProxyCommand: %w", err)
	}
	go func() {
		_, _ = io.Copy(stdin, far) // ends when either side does
		kill()
	}()
	go func() {
		if err := cmd.Wait(); err != nil && running.Err() == nil {
			fmt.Fprintf(&stderr, " (%v)", err)
		}
		_ = far.Close()
	}()

	conn, err := d.login(ctx, near, h, trust)
	if said := stderr.String(); errors.Is(err, errDropped) && said != "" {
		return nil, fail(spec.Unreachable, stepConnect, fmt.Errorf("ProxyCommand failed: %s", said), "Check the command in ssh_config, and that the machine is up.")
	}
	return conn, err
}
