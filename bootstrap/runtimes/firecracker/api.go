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

// A request is a call to Firecracker's API. Its Go SDK is not used: that lacks
// the calls for snapshots, and the packages that it imports would more than
// double the start-up time of every sandfleet command, on every host.
type request struct {
	method, path string
	body         map[string]any
}

// guestCID can be the same everywhere, as each microVM has a vsock of its own.
const guestCID = 3

// bootRequests describe the microVM to Firecracker and start it.
func bootRequests(d design) []request {
	source := map[string]any{"kernel_image_path": d.boot[0].name(), "boot_args": d.commandLine}
	if len(d.boot) > 1 {
		source["initrd_path"] = d.boot[1].name()
	}
	requests := []request{
		{http.MethodPut, "/machine-config", map[string]any{"vcpu_count": d.vcpus, "mem_size_mib": d.guestMiB}},
		{http.MethodPut, "/boot-source", source},
	}
	for i, f := range d.drives {
		id := fmt.Sprintf("vd%c", 'a'+i)
		drive := map[string]any{"drive_id": id, "path_on_host": f.name(), "is_read_only": !f.writable, "is_root_device": false}
		requests = append(requests, request{http.MethodPut, "/drives/" + id, drive})
	}
	if d.Link != nil {
		device := map[string]any{"iface_id": "eth0", "host_dev_name": tapName, "guest_mac": d.Link.MAC}
		requests = append(requests, request{http.MethodPut, "/network-interfaces/eth0", device})
	}
	return append(requests,
		request{http.MethodPut, "/vsock", map[string]any{"guest_cid": guestCID, "uds_path": vsockSocket}},
		request{http.MethodPut, "/actions", map[string]any{"action_type": "InstanceStart"}})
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
