//go:build linux

package e2b

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/api/cluster"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/control"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

const (
	// defaultTemplate and defaultTimeout are what the SDKs send if the user names none.
	defaultTemplate = "base"
	defaultTimeout  = 300 * time.Second

	maxIdempotencyKey = 255
	// maxNumber is beyond any limit, and keeps products from overflowing.
	maxNumber = 1 << 30
)

type newSandbox struct {
	Template      string            `json:"templateID"`
	Timeout       *int64            `json:"timeout"`
	CPUs          int64             `json:"cpuCount"`
	MemoryMiB     int64             `json:"memoryMB"`
	Metadata      map[string]string `json:"metadata"`
	Env           map[string]string `json:"envVars"`
	AllowInternet *bool             `json:"allow_internet_access"`
	Network       network           `json:"network"`
	lifecycle
	Volumes []any `json:"volumeMounts"`
	// Secure asks for an access token, which every sandbox has.
	Secure bool `json:"secure"`
	// MCP needs nothing of the server: the SDK starts the image's gateway itself.
	MCP any `json:"mcp"`
}

// notes are what this protocol keeps with a sandbox.
type notes struct {
	MaskHost   string `json:"mask_host,omitempty"`
	AutoResume bool   `json:"auto_resume,omitempty"`
}

func notesOf(sandbox control.Sandbox) (n notes) {
	_ = json.Unmarshal(sandbox.Public.Notes, &n) // there may be none
	return n
}

func create(c *call) error {
	var settings newSandbox
	if err := c.settings(&settings); err != nil {
		return err
	}
	start, err := c.startCall(settings)
	if err != nil {
		return err
	}
	sandbox, err := c.start(start)
	if err != nil {
		return err
	}
	return c.answer(http.StatusCreated, c.describe(sandbox))
}

// start takes a template to be a profile if any host has one of that name, and else a snapshot.
func (c *call) start(start cluster.Call) (control.Sandbox, error) {
	template := start.Request.Target
	if snapshotID.MatchString(template) {
		return c.createFromSnapshot(start)
	}
	sandbox, err := c.node.Create(c.ctx, start)
	if err == nil && sandbox.Profile != template {
		return sandbox, failf(http.StatusConflict, "the idempotency key was used for a sandbox of another template")
	}
	switch isProfile := slices.Contains(c.tenant.PoolProfiles, template); {
	case cluster.ReasonOf(err) == control.ReasonNoProfile:
		sandbox, err = c.createFromSnapshot(start)
	case cluster.ReasonOf(err) == control.ReasonDraining && !isProfile: // a draining host does not say what it lacks
		if sandbox, err := c.createFromSnapshot(start); !errors.Is(err, errNoSnapshot) {
			return sandbox, err
		}
	}
	if errors.Is(err, errNoSnapshot) {
		err = failf(http.StatusNotFound, "template %.100q not found: a template is a snapshot or one of the tenant's profiles, such as %q",
			template, c.tenant.PoolProfiles)
	}
	return sandbox, err
}

func (c *call) startCall(settings newSandbox) (cluster.Call, error) {
	request := control.Request{Op: control.OpStart, Auth: c.auth, Target: c.profileFor(settings.Template), Labels: settings.Metadata,
		Public: &control.Public{IdempotencyKey: c.r.Header.Get("Idempotency-Key")}}
	task := &control.Task{Kind: control.TaskNone, Keep: true}
	start := cluster.Call{Task: task}
	var err error
	if request.Lifetime, err = lifetime(settings.Timeout); err != nil {
		return start, err
	}
	// The SDKs' default must work with a profile whose max_lifetime is shorter.
	request.Clamp = request.Lifetime == defaultTimeout
	request.Limits.Shape = spec.Shape{MilliCPUs: 1000 * settings.CPUs, MemoryMiB: settings.MemoryMiB}
	_, reserved := settings.Metadata[cluster.IdempotencyLabel]
	switch {
	case min(settings.CPUs, settings.MemoryMiB) < 0 || max(settings.CPUs, settings.MemoryMiB) > maxNumber:
		return start, failf(http.StatusBadRequest, "cpuCount and memoryMB must be positive, and at most the profile's limits")
	case len(request.Public.IdempotencyKey) > maxIdempotencyKey:
		return start, failf(http.StatusBadRequest, "the idempotency key is longer than %d characters", maxIdempotencyKey)
	case reserved:
		return start, failf(http.StatusBadRequest, "the metadata key %s is reserved", cluster.IdempotencyLabel)
	case len(settings.Volumes) > 0:
		return start, unsupported("volumes", volumeRemedy)
	}
	if task.Env, err = environment(settings.Env); err != nil {
		return start, err
	}
	start.Request = request
	kept := notes{MaskHost: settings.Network.MaskHost}
	settings.apply(&start, &kept)
	if err := settings.Network.apply(&start, settings.AllowInternet); err != nil {
		return start, err
	}
	start.Request.Public.Notes, err = json.Marshal(kept)
	return start, err
}

// profileFor maps the SDKs' default template to default_profile, or else to the
// tenant's only profile.
func (c *call) profileFor(template string) string {
	template = cmp.Or(template, defaultTemplate)
	if slices.Contains(c.tenant.PoolProfiles, template) || template != defaultTemplate {
		return template
	}
	preferred := c.node.API().DefaultProfile
	if names := c.tenant.PoolProfiles; preferred == "" && len(names) == 1 {
		return names[0]
	}
	return cmp.Or(preferred, template)
}

func lifetime(seconds *int64) (time.Duration, error) {
	if seconds == nil {
		return defaultTimeout, nil
	}
	if *seconds < 0 {
		return 0, failf(http.StatusBadRequest, "timeout must not be negative")
	}
	// To the daemon, zero would mean the profile's whole lifetime.
	return max(time.Duration(min(*seconds, maxNumber))*time.Second, time.Millisecond), nil
}

func environment(variables map[string]string) ([]string, error) {
	var entries []string
	for _, name := range slices.Sorted(maps.Keys(variables)) {
		if spec.CheckEnvName(name) != nil || strings.ContainsRune(variables[name], 0) {
			return nil, failf(http.StatusBadRequest, `environment variable %.100q: a name cannot be empty or hold "=", and a value cannot hold NUL`, name)
		}
		entries = append(entries, fmt.Sprintf("%s=%s", name, variables[name]))
	}
	return entries, nil
}

// domain is what a client appends to PORT-ID. It must always be sent: without it
// an SDK falls back on E2B's own domain. A load balancer may have another port
// than the hosts, so the port is the one that the client used.
func (c *call) domain() string {
	api := c.node.API()
	name, port := splitHost(c.r.Host)
	if !strings.HasSuffix(name, api.Domain) {
		port = strconv.Itoa(api.Port)
	}
	if _, err := strconv.ParseUint(port, 10, 16); err != nil || port == "443" {
		return api.Domain
	}
	return net.JoinHostPort(api.Domain, port)
}
