//go:build linux

package fleet_test

import (
	"net"
	"strconv"
	"testing"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
)

const (
	sshPort = 22
	// distantPort leads to a host's sshd with a delay.
	distantPort = 2222
)

// addLatency relays distantPort to sshd, with half of the round trip each way.
// A relay needs no netem, which not every kernel has. It does not model TCP's slow start.
func addLatency(b *testing.B, host *lab.Host, roundTrip time.Duration) {
	b.Helper()
	var listener net.Listener
	must(b, host.InNetwork(func() (err error) {
		listener, err = net.ListenTCP("tcp", &net.TCPAddr{Port: distantPort})
		return err
	}))
	b.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			time.Sleep(roundTrip) // TCP's handshake
			server, err := net.Dial("tcp", net.JoinHostPort(host.Address, strconv.Itoa(sshPort)))
			if err != nil {
				_ = client.Close()
				continue
			}
			go copyLate(server, client, roundTrip/2)
			go copyLate(client, server, roundTrip/2)
		}
	}()
}

func copyLate(to, from net.Conn, delay time.Duration) {
	type segment struct {
		data []byte
		due  time.Time
	}
	inFlight := make(chan segment, 4096)
	go func() {
		defer close(inFlight)
		for buffer := make([]byte, 256<<10); ; {
			n, err := from.Read(buffer)
			if err != nil {
				return
			}
			inFlight <- segment{append([]byte(nil), buffer[:n]...), time.Now().Add(delay)}
		}
	}()
	for s := range inFlight {
		time.Sleep(time.Until(s.due))
		_, _ = to.Write(s.data) // the other direction notices a failure
	}
	_ = to.Close()
}
