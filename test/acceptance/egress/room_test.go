//go:build linux

package egress_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/sandfleet/terraform-provider-sandfleet/test/harness"
	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
)

func TestTighteningNeedsNoRoomAndIsNeverUndone(t *testing.T) {
	t.Parallel()
	host, server := newHost(t, lab.Disk(64)), lab.NewServer(t)
	for port := 1; port <= 5; port++ {
		server.TCP(t, port, nil)
	}
	fleet := harness.Provider(t) + harness.Pool([]*lab.Host{host}, `network = { subnet = "172.29.0.0/26" }`)
	// Each step closes one more port, and makes the policy's files longer.
	closing := func(last int) string {
		deny := strings.Repeat(`{ domains = ["a-long-name-that-takes-up-some-room.example.com"] },`, 40*last)
		return harness.Policy(fmt.Sprintf(`allow = [{ cidrs = [%q], ports = ["%d-5"] }]`, server.Address, last+1), "deny = ["+deny+"]")
	}
	tf := harness.New(t, fleet, closing(0))
	tf.Apply(t)
	b := newNamespace(t, host, "test")
	const fill = `for dir in /var/lib /run; do mount -o remount,size=$(($(df --output=used $dir | tail -1) + 64))k $dir; cat /dev/zero >>$dir/filler || true; done 2>/dev/null`
	for i, step := range []struct{ name, script, failure string }{
		{"the disk and /run are full", fill, ""},
		{"they are full again", fill, ""},
		{"the subnet is full", `for dir in /var/lib /run; do rm $dir/filler; mount -o remount,size=64m $dir; done
			for i in $(seq 14); do ip netns add full$i && sandfleet egress attach test --netns /run/netns/full$i || exit; done
			ip netns add over && ! sandfleet egress attach test --netns /run/netns/over`, ""},
		{"the apply fails", "ip route add blackhole 172.29.0.60/30", "overlaps the host's route"},
	} {
		t.Log(step.name)
		port := i + 1
		held := start(t, b.command(probe, "hold", "tcp", at(server.Address, port)))
		held.echoes(t, "before")
		host.Run(t, step.script)
		if tf.Write(t, fleet, closing(port)); step.failure == "" {
			tf.Apply(t)
		} else {
			tf.ApplyFails(t, step.failure)
		}
		held.await(t, "reset")
		host.Run(t, "systemctl restart sandfleet-egress")
		b.isRefused(t, "tcp", at(server.Address, port))
		b.reaches(t, "tcp", at(server.Address, 5))
	}
}
