//go:build linux

package firecracker

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"testing"
)

// A guest that has taken over Firecracker can put anything in its jail.
func TestCallsStayWithTheFirstSocket(t *testing.T) {
	dir, err := os.Open(t.TempDir())
	must(t, err)
	vm := &microVM{jail: jail{File: dir}}
	defer vm.release()
	serve := func(fault string) {
		listener, err := net.Listen("unix", vm.jail.path(apiSocket))
		must(t, err)
		server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			w.WriteHeader(http.StatusBadRequest)
			fmt.Fprintf(w, `{"fault_message": %q}`, fault+" got "+string(body))
		})}
		go server.Serve(listener) //nolint:errcheck // it ends when it is closed
		t.Cleanup(func() { server.Close() })
	}
	serve("the first")
	vm.api, err = vm.jail.awaitAPI(t.Context())
	must(t, err)
	must(t, os.Remove(vm.jail.path(apiSocket)))
	serve("the second")
	assertSays(t, vm.call(t.Context(), pauseRequest()), `PATCH /vm: HTTP 400: the first got {"state":"Paused"}`)
}
