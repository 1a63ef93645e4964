//go:build linux

package harness

import (
	"encoding/json"
	"os"
	"path/filepath"

	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
)

// Quickstart is the world that examples/quickstart is applied to. Its servers
// have fixed names, so a lab holds one at a time.
type Quickstart struct {
	Hosts            []*lab.Host
	Allowed, Refused *lab.Server // both serve HTTPS; the policy names the first
	Registry         *lab.Registry
	Mirror           *lab.Mirror
	Variables        string // for terraform.tfvars.json
}

// NewQuickstart boots the hosts and starts the servers. It needs only [lab.Main].
func NewQuickstart(t lab.T, hosts int, options ...lab.Option) *Quickstart {
	t.Helper()
	q := &Quickstart{
		Hosts:    lab.NewHosts(t, hosts, options...),
		Allowed:  lab.NewServer(t, "packages.example.com"),
		Refused:  lab.NewServer(t, "paste.example.com"),
		Registry: lab.NewRegistryOn(t, lab.NewServer(t, "registry.example.com")),
		Mirror:   lab.NewMirror(t),
	}
	q.Allowed.HTTPS(t, 443, nil)
	q.Refused.HTTPS(t, 443, nil)
	entries := map[string]any{}
	for i, host := range q.Hosts {
		entries[HostName(i)] = map[string]string{"address": host.Address, "host_key": host.HostKey}
	}
	variables, err := json.MarshalIndent(map[string]any{
		"hosts":                entries,
		"ssh_user":             lab.Login,
		"ssh_private_key_file": lab.ClientKey(t).File,
		"image":                q.Registry.Push(t, "busybox:1", lab.Busybox(t)),
		"gvisor_version":       lab.GVisorVersion,
		"gvisor_mirror":        q.Mirror.GVisorURL,
	}, "", "  ")
	must(t, err)
	q.Variables = string(variables) + "\n"
	return q
}

// Workspace returns a copy of the example with its variables, not initialized.
func (q *Quickstart) Workspace(t lab.T) *Workspace {
	t.Helper()
	w := NewEmpty(t)
	files, err := filepath.Glob(filepath.Join(Root(t), "examples/quickstart/*.tf"))
	must(t, err)
	for _, file := range files {
		content, err := os.ReadFile(file)
		must(t, err)
		w.WriteFile(t, filepath.Base(file), string(content))
	}
	w.WriteFile(t, "terraform.tfvars.json", q.Variables)
	return w
}
