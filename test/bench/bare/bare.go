// Package bare gives benchmarks their peer for snapshots: runsc on its own.
package bare

import _ "embed"

// Functions defines bash functions, which bare.sh describes. Put it before a
// script that runs as root on a host with lab.Tools and one gVisor runtime.
//
//go:embed bare.sh
var Functions string
