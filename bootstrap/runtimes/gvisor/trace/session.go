//go:build linux

// Package trace receives gVisor's trace points. The sandbox's kernel sends
// them over a socket that the workload cannot see, so the workload can cause
// events but cannot alter or withdraw them.
package trace

import (
	"encoding/json"
	"fmt"
	"runtime"
)

// forkCalls are the system calls that make a process or thread, by number
// because clone3 has no named trace point.
var forkCalls = map[string][]int{
	"amd64": {56, 57, 58, 435},
	"arm64": {220, 435},
}

type point struct {
	Name     string   `json:"name"`
	Optional []string `json:"optional_fields,omitempty"`
	Context  []string `json:"context_fields,omitempty"`
}

// Session returns a file for runsc's --pod-init-config that sends trace points
// to the Sink at endpoint. Without evidence only the outcome of forks is sent.
func Session(endpoint string, evidence bool) ([]byte, error) {
	var points []point
	for _, call := range forkCalls[runtime.GOARCH] {
		points = append(points, point{Name: fmt.Sprintf("syscall/sysno/%d/exit", call)})
	}
	if evidence {
		points = append(points, evidencePoints()...)
	}
	return json.Marshal(map[string]any{"trace_session": map[string]any{
		"name":   "Default",
		"points": points,
		"sinks": []any{map[string]any{
			"name": "remote",
			// A full socket slows the workload down for up to ten seconds an
			// event, so that flooding it does not push events out.
			"config": map[string]any{"endpoint": endpoint, "retries": 1000, "backoff_max": "10ms"},
		}},
	}})
}

func evidencePoints() []point {
	who := []string{"time", "group_id"}
	where := []string{"time", "group_id", "cwd"}
	points := []point{
		{Name: "sentry/execve", Context: where},
		{Name: "syscall/openat/exit", Context: where, Optional: []string{"fd_path"}},
		// On entry, so that an attempt precedes the verdict of the egress filter.
		{Name: "syscall/connect/enter", Context: who},
		// Only a later message tells of a dropped one, and every process exits.
		{Name: "sentry/exit_notify_parent"},
	}
	if runtime.GOARCH == "amd64" {
		points = append(points,
			point{Name: "syscall/open/exit", Context: where},
			point{Name: "syscall/creat/exit", Context: where})
	}
	return points
}
