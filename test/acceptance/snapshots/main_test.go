//go:build linux

// Package snapshots_test covers what happens around paused sandboxes and
// snapshots: applies, reboots, crashes and a full disk. The commands themselves
// are in the suite that every runtime passes.
package snapshots_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/sandfleet/terraform-provider-sandfleet/test/harness"
	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
	"github.com/sandfleet/terraform-provider-sandfleet/test/suite"
)

func TestMain(m *testing.M) { harness.Main(m, lab.OldGVisor) }

const (
	noReserve = "reserve = { cpus = 0, memory_mib = 0, disk_mib = 0 }"
	small     = "limits = { cpus = 1, memory_mib = 128, disk_mib = 32 }\nreserve = { cpus = 0.1 }"
)

// profile is harness.Profile under another name.
func profile(name string, extra ...string) string {
	return strings.ReplaceAll(harness.Profile(append(extra, small)...), `"test"`, `"`+name+`"`)
}

// helpers are what the scripts share. A worker counts in its memory, and answers a line with the count.
const helpers = `
state() { sandfleet ps | awk -v name="$1" '$1 == name || $2 == name { print $4 }'; }
in_state() { [ "$(state "$1")" = "$2" ]; }
worker() {
	sandfleet create "$@" >/dev/null
	sandfleet exec "$3" -- mkfifo /tmp/in /tmp/out
	sandfleet exec "$3" --detach -- sh -c 'exec <>/tmp/in 1<>/tmp/out; n=0; while read -r _; do echo $((n += 1)); done' >/dev/null
	sandfleet exec "$3" -- sh -c ': >/tmp/in'
}
ask() { sandfleet exec "$1" --timeout 1m -- sh -c 'echo >/tmp/in; head -n 1 /tmp/out'; }
`

func script(t *testing.T, host *lab.Host, text string, args ...any) {
	t.Helper()
	if len(args) > 0 {
		text = fmt.Sprintf(text, args...)
	}
	suite.Target{Host: host}.Script(t, helpers+text)
}

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}
