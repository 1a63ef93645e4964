//go:build linux

package firecracker

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"gopkg.in/yaml.v2"
)

// The parts of a Swagger document that the requests are held to.
type (
	swagger struct {
		Paths map[string]map[string]struct {
			Parameters []struct{ Schema schema }
		}
		Definitions map[string]schema
	}
	schema struct {
		Ref        string `yaml:"$ref"`
		Type       string
		Enum       []any
		Required   []string
		Properties map[string]schema
	}
)

func (doc swagger) check(t *testing.T, place string, value any, want schema) {
	t.Helper()
	if want.Ref != "" {
		want = doc.Definitions[filepath.Base(want.Ref)]
	}
	goType := map[string]string{"string": "string", "boolean": "bool", "object": "map[string]interface {}"}[want.Type]
	if fmt.Sprintf("%T", value) != goType || want.Enum != nil && !slices.Contains(want.Enum, value) {
		t.Errorf("%s is %#v, and upstream wants %+v", place, value, want)
	}
	object, _ := value.(map[string]any)
	for _, key := range want.Required {
		if object[key] == nil {
			t.Errorf("%s lacks %s", place, key)
		}
	}
	for key, inner := range object {
		doc.check(t, place+" "+key, inner, want.Properties[key])
	}
}

func TestSnapshotRequestsFitUpstreamsSpecification(t *testing.T) {
	name := os.Getenv("FIRECRACKER_SPEC")
	if name == "" {
		t.Skip("needs real Firecracker: set FIRECRACKER_SPEC to the firecracker_spec YAML file of a release")
	}
	text, err := os.ReadFile(name)
	must(t, err)
	var doc swagger
	must(t, yaml.Unmarshal(text, &doc))
	for _, r := range []request{pauseRequest(), resumeRequest(), createSnapshotRequest(), loadSnapshotRequest()} {
		if parameters := doc.Paths[r.path][strings.ToLower(r.method)].Parameters; len(parameters) != 1 {
			t.Errorf("upstream has no %s %s with one body", r.method, r.path)
		} else {
			doc.check(t, r.path, r.body, parameters[0].Schema)
		}
	}
}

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
