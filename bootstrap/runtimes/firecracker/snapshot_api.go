//go:build linux

package firecracker

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"path"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// A request is a call to Firecracker's API that the SDK is too old to make.
type request struct {
	method, path string
	body         map[string]any
}

func pauseRequest() request {
	return request{http.MethodPatch, "/vm", map[string]any{"state": "Paused"}}
}
func resumeRequest() request {
	return request{http.MethodPatch, "/vm", map[string]any{"state": "Resumed"}}
}

func createSnapshotRequest() request {
	return request{http.MethodPut, "/snapshot/create", map[string]any{
		"snapshot_type": "Full",
		"snapshot_path": path.Join(outputDir, stateFile),
		"mem_file_path": path.Join(outputDir, memoryFile),
	}}
}

// loadSnapshotRequest has Firecracker map the memory file privately, so clones
// share every page that they have not written. It needs no overrides: each jail
// and network namespace has the same names for its disks, socket and tap device.
func loadSnapshotRequest() request {
	return request{http.MethodPut, "/snapshot/load", map[string]any{
		"snapshot_path": stateFile,
		"mem_backend":   map[string]any{"backend_type": "File", "backend_path": memoryFile},
		"resume_vm":     true,
	}}
}

func (r request) send(ctx context.Context, socket string) error {
	body, err := json.Marshal(r.body)
	if err != nil {
		return err
	}
	call, err := http.NewRequestWithContext(ctx, r.method, "http://firecracker"+r.path, bytes.NewReader(body))
	if err != nil {
		return err
	}
	call.Header.Set("Content-Type", "application/json")
	transport := http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", socket)
	}}
	defer transport.CloseIdleConnections()
	response, err := transport.RoundTrip(call)
	if err != nil {
		return fmt.Errorf("%s %s: %w", r.method, r.path, err)
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusNoContent {
		return nil
	}
	var fault struct {
		Message string `json:"fault_message"`
	}
	_ = json.NewDecoder(io.LimitReader(response.Body, 64<<10)).Decode(&fault) // the status is still worth telling
	return fmt.Errorf("%s %s: HTTP %d: %s", r.method, r.path, response.StatusCode, spec.Printable(fault.Message))
}
