//go:build linux

package guest

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/guest/wire"
)

// clockTick is the unit of the times in /proc, on every architecture that we run on.
const clockTick = 10 * time.Millisecond

// workOf reads what shows that a workload is busy. The host cannot tell that from
// outside, where a runtime's own polling counts too.
func workOf(pids []int) (work wire.Work) {
	for _, pid := range pids {
		stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
		// The fields after the name, which may hold anything, start with the third.
		if fields := strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:])); len(fields) > 14 {
			for _, ticks := range fields[11:15] { // its own time, and that of the children it has waited for
				work.CPU += time.Duration(number(ticks)) * clockTick
			}
		}
	}
	for _, row := range rowsOf("/proc/net/dev") {
		if len(row) > 1 && row[0] == "eth0:" {
			work.ReceivedBytes = number(row[1])
		}
	}
	const established = "01"
	for _, row := range append(rowsOf("/proc/net/tcp"), rowsOf("/proc/net/tcp6")...) {
		if len(row) > 3 && row[3] == established && !sameHost(row[1], row[2]) {
			work.Connections++
		}
	}
	return work
}

// sameHost compares the two ends of a row of /proc/net/tcp, which are ADDRESS:PORT in
// hex. An IPv4 address is its last eight digits, with the first byte last.
func sameHost(local, remote string) bool {
	local, _, _ = strings.Cut(local, ":")
	remote, _, _ = strings.Cut(remote, ":")
	return local == remote || strings.HasSuffix(remote, "7F") && strings.HasSuffix(local, "7F")
}

func rowsOf(file string) (rows [][]string) {
	text, _ := os.ReadFile(file)
	for line := range strings.Lines(string(text)) {
		rows = append(rows, strings.Fields(line))
	}
	return rows
}

func number(text string) int64 {
	n, _ := strconv.ParseInt(text, 10, 64)
	return n
}
