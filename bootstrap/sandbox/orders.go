//go:build linux

package sandbox

import (
	"context"
	"errors"
	"io"
	"os"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/control"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/ledger"
)

// order connects to a supervisor and sends an order. The supervisor need not
// run yet: the order waits in its socket.
func order(id ledger.ID, o control.Order) (control.Conn, error) {
	conn, err := control.Dial(id.Socket())
	if err != nil {
		return conn, err
	}
	if err := conn.Send(o); err != nil {
		return conn, errors.Join(err, conn.Close())
	}
	return conn, nil
}

// sendCaller gives a caller's connection to a supervisor, with an OrderServe.
func sendCaller(id ledger.ID, caller control.Conn, o control.Order) error {
	conn, err := control.Dial(id.Socket())
	if err != nil {
		return err
	}
	defer conn.Close()
	return conn.SendConn(o, caller)
}

// handOver gives a supervisor its first caller, which is this process.
func handOver(id ledger.ID, caller control.Conn, claim *control.Claim) error {
	return sendCaller(id, caller, control.Order{Kind: control.OrderServe, Claim: claim})
}

// awaitClose waits until the supervisor closes a connection, and is false if
// that takes longer than stopGrace.
func awaitClose(ctx context.Context, conn control.Conn) bool {
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	_ = conn.SetReadDeadline(time.Now().Add(stopGrace))
	_, err := io.Copy(io.Discard, conn)
	return !errors.Is(err, os.ErrDeadlineExceeded)
}
