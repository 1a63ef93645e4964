//go:build linux

package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strconv"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/guest/wire"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/control"
)

func parsePort(text string) (uint16, error) {
	port, err := strconv.ParseUint(text, 10, 16)
	if err != nil || port == 0 {
		return 0, misuse(fmt.Errorf("%q is not a port: give a number from 1 to 65535", text))
	}
	return uint16(port), nil
}

func dialCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "dial SANDBOX PORT",
		Short: "Connect standard input and output to a TCP port in a sandbox",
		Long: `Connect to a port on a sandbox's loopback interface. That needs no network in
the sandbox. Each direction ends by itself, as in TCP, and dial exits when both
have. A closed port gives exit code 69, and a connection that is cut 125.`,
		Example:           `  printf 'GET / HTTP/1.0\r\n\r\n' | sandfleet dial task 8000`,
		Args:              cobra.ExactArgs(2),
		ValidArgsFunction: completeFirst(sandboxNames),
		RunE: func(cmd *cobra.Command, args []string) error {
			port, err := parsePort(args[1])
			if err != nil {
				return err
			}
			conn, err := reach(args[0]).Dial(cmd.Context(), port)
			if err != nil {
				return exitFor(err)
			}
			defer conn.Close()
			go awaitHangup(unix.Stderr, unix.Stdin) // watching the output would keep it open
			return exitFor(join(conn, os.Stdin, os.Stdout, func() error {
				if term.IsTerminal(unix.Stdin) {
					return io.EOF // nobody expects to have to end a terminal's input
				}
				return os.Stdout.Close()
			}))
		},
	}
}

// join copies in both directions until both have ended, or one has failed.
// endOutput passes on the server's half-close, or returns io.EOF to stop there.
func join(conn *wire.Conn, input io.Reader, output io.Writer, endOutput func() error) error {
	sent := make(chan error, 1)
	go func() {
		err := wire.Copy(conn, input)
		if err == nil {
			err = conn.CloseWrite()
		}
		if errors.Is(err, wire.ErrGone) {
			err = nil // the server need not read it all, and the other direction reports a cut
		}
		if sent <- err; err != nil {
			_ = conn.Close()
		}
	}()
	err := wire.Copy(output, conn)
	if err == nil {
		err = endOutput()
	}
	switch {
	case errors.Is(err, io.EOF):
		return nil
	case err == nil, errors.Is(err, net.ErrClosed):
		return <-sent
	default:
		return err
	}
}

func forwardCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "forward SANDBOX PORT",
		Short: "Listen on this host, and pass connections to a TCP port in a sandbox",
		Long: `Print the address that is listened on, and pass each connection to a port on the
sandbox's loopback interface, until you stop it or the sandbox ends. Whoever can
reach that address can reach the port, which on 127.0.0.1 is every user of this host.`,
		Example: `  sandfleet forward task 8000 --listen 127.0.0.1:0
  ssh -L 8000:127.0.0.1:8000 host sandfleet forward task 8000`,
		Args:              cobra.ExactArgs(2),
		ValidArgsFunction: completeFirst(sandboxNames),
	}
	address := cmd.Flags().String("listen", "", "the `address` to listen on; port 0 picks a free one (default 127.0.0.1:PORT)")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		port, err := parsePort(args[1])
		if err != nil {
			return err
		}
		if *address == "" {
			*address = "127.0.0.1:" + args[1]
		}
		local, err := net.ResolveTCPAddr("tcp", *address)
		if err != nil {
			return misuse(fmt.Errorf("--listen takes an address such as 127.0.0.1:8000: %w", err))
		}
		return exitFor(forward(cmd.Context(), args[0], port, local))
	}
	return cmd
}

// forwardCheckInterval is how soon a forward notices that its sandbox has ended.
const forwardCheckInterval = 5 * time.Second

func forward(ctx context.Context, sandbox string, port uint16, local *net.TCPAddr) error {
	reply, _, err := control.Ask(ctx, control.Request{Op: control.OpInfo, Target: sandbox})
	if err != nil {
		return err
	}
	sandbox = reply.Sandboxes[0].ID // a later sandbox may take the name
	guest := reach(sandbox)
	if _, err := guest.Commands(ctx); err != nil { // fails early if the sandbox is too old
		return err
	}
	listener, err := net.ListenTCP("tcp", local)
	if err != nil {
		return fmt.Errorf("%w: choose another address with --listen", err)
	}
	defer listener.Close()
	fmt.Println(listener.Addr())
	go awaitHangup(unix.Stdout, unix.Stderr, unix.Stdin)

	for check := time.Now().Add(forwardCheckInterval); ; {
		_ = listener.SetDeadline(check)
		client, err := listener.AcceptTCP()
		if os.IsTimeout(err) {
			// This wakes no paused sandbox. A daemon that is down gives no Result, and is no reason to stop.
			if _, _, err := control.Ask(ctx, control.Request{Op: control.OpInfo, Target: sandbox}); errors.As(err, new(*control.Result)) {
				return err
			}
			check = time.Now().Add(forwardCheckInterval)
			continue
		} else if err != nil {
			return err
		}
		go func() {
			defer client.Close()
			conn, err := guest.Dial(ctx, port)
			if err == nil {
				defer conn.Close()
				err = join(conn, client, client, client.CloseWrite)
			} else {
				fmt.Fprintln(os.Stderr, "sandfleet:", err)
			}
			if err != nil {
				_ = client.SetLinger(0) // a reset, so that a cut answer does not look whole
			}
		}()
	}
}
