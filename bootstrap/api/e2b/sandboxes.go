//go:build linux

package e2b

import (
	"maps"
	"net/http"
	"strconv"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/api/cluster"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/control"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

const (
	running = "running"
	paused  = "paused"
)

// description serves as the answer to create, connect, info and list.
type description struct {
	ID           string            `json:"sandboxID"`
	Template     string            `json:"templateID"`
	Alias        string            `json:"alias"`
	Host         string            `json:"clientID"`
	Domain       string            `json:"domain"`
	AgentVersion string            `json:"envdVersion"`
	AccessToken  string            `json:"envdAccessToken,omitempty"`
	TrafficToken string            `json:"trafficAccessToken,omitempty"`
	State        string            `json:"state"`
	Started      time.Time         `json:"startedAt"`
	End          time.Time         `json:"endAt"`
	CPUs         int64             `json:"cpuCount"`
	MemoryMiB    int64             `json:"memoryMB"`
	DiskMiB      int64             `json:"diskSizeMB"`
	Metadata     map[string]string `json:"metadata"`
	Lifecycle    struct {
		OnTimeout  string `json:"onTimeout"`
		AutoResume bool   `json:"autoResume"`
	} `json:"lifecycle"`
	Network struct {
		Allow []string `json:"allowOut,omitempty"`
		Deny  []string `json:"denyOut,omitempty"`
	} `json:"network"`
	// The SDKs need these two even when they are null.
	Retention *int64     `json:"pausedRetentionSeconds"`
	Expires   *time.Time `json:"expiresAt"`
}

func (c *call) describe(sandbox control.Sandbox) description {
	d := description{
		ID: sandbox.Public.ID, Template: sandbox.Profile, Alias: sandbox.Profile, Domain: c.domain(), AgentVersion: agentVersion,
		Host: cluster.TagOf(sandbox.Public.ID), State: running, Started: clientTime(sandbox.Started), End: clientTime(sandbox.Deadline),
		CPUs: wholeCPUs(sandbox.Limits), MemoryMiB: sandbox.Limits.MemoryMiB, DiskMiB: sandbox.Limits.DiskMiB, Metadata: map[string]string{},
	}
	maps.Copy(d.Metadata, sandbox.Labels)
	delete(d.Metadata, cluster.IdempotencyLabel)
	d.Network.Allow, d.Network.Deny = sandbox.Network.Allow, sandbox.Network.Deny
	d.Lifecycle.OnTimeout, d.Lifecycle.AutoResume = "kill", notesOf(sandbox).AutoResume
	if sandbox.Renewal > 0 {
		d.Lifecycle.OnTimeout = "pause"
	}
	if isPaused(sandbox) {
		d.State = paused
	}
	if sandbox.Paused != nil && !sandbox.Paused.Expires.IsZero() {
		d.Expires = new(clientTime(sandbox.Paused.Expires))
	}
	if sandbox.Tokens != nil {
		d.AccessToken, d.TrafficToken = sandbox.Tokens.Access, sandbox.Tokens.Traffic
	}
	return d
}

// clientTime has no more digits than every SDK keeps, so a time that comes back in
// a filter is still equal.
func clientTime(t time.Time) time.Time { return t.UTC().Truncate(time.Millisecond) }

func wholeCPUs(limits spec.Limits) int64 { return (limits.MilliCPUs + 999) / 1000 }

func info(c *call) error {
	sandbox, err := cluster.One(c.ask(control.Request{Op: control.OpInfo}, nil))
	if err != nil {
		return err
	}
	return c.answer(http.StatusOK, c.describe(sandbox))
}

func kill(c *call) error {
	reply, err := c.ask(control.Request{Op: control.OpKill}, nil)
	if err != nil {
		return err
	} else if reply.Result.Reason == control.ReasonEnded {
		return cluster.NotFound()
	}
	return c.answer(http.StatusNoContent, nil)
}

type timeoutSettings struct {
	Timeout *int64 `json:"timeout"`
}

// setTimeout stops at the profile's max_lifetime, since clients call it over and over
// to keep a sandbox alive. endAt tells them the result.
func setTimeout(c *call) error {
	var settings timeoutSettings
	if err := c.settings(&settings); err != nil {
		return err
	} else if settings.Timeout == nil {
		return failf(http.StatusBadRequest, "timeout is required")
	}
	life, err := lifetime(settings.Timeout)
	if err == nil {
		_, err = c.ask(control.Request{Op: control.OpExtend, Lifetime: life, Clamp: true, Saving: control.Saving{StayPaused: true}}, nil)
	}
	if err != nil {
		return err
	}
	return c.answer(http.StatusNoContent, nil)
}

type metric struct {
	Time       time.Time `json:"timestamp"`
	Unix       int64     `json:"timestampUnix"`
	CPUs       int64     `json:"cpuCount"`
	CPUPercent float64   `json:"cpuUsedPct"`
	MemoryUsed int64     `json:"memUsed"`
	Memory     int64     `json:"memTotal"`
	Cache      int64     `json:"memCache"`
	DiskUsed   int64     `json:"diskUsed"`
	Disk       int64     `json:"diskTotal"`
}

// metrics measures the sandbox now. No history is kept, so a range in the past is empty.
func metrics(c *call) error {
	const interval, recent = 200 * time.Millisecond, 5 // recent is the slack, in seconds, for a range that starts or ends at the client's "now"
	measure := control.Request{Op: control.OpInfo, Usage: true}
	before, err := cluster.One(c.ask(measure, nil))
	if err != nil {
		return err
	}
	since, query := time.Now(), c.r.URL.Query()
	start, _ := strconv.ParseInt(query.Get("start"), 10, 64)
	if end, err := strconv.ParseInt(query.Get("end"), 10, 64); before.Usage == nil || isPaused(before) || start > since.Unix()+recent || err == nil && end < since.Unix()-recent {
		return c.answer(http.StatusOK, []metric{})
	}
	time.Sleep(interval)
	after, err := cluster.One(c.ask(measure, nil))
	if err != nil {
		return err
	}
	now, limits := time.Now(), after.Limits
	inside, err := c.ask(control.Request{Op: control.OpUse, Saving: control.Saving{StayPaused: true}}, &control.Task{Kind: control.TaskUsage})
	if err != nil {
		return err
	} else if after.Usage == nil || inside.Usage == nil {
		return c.answer(http.StatusOK, []metric{})
	}
	return c.answer(http.StatusOK, []metric{{
		Time: clientTime(now), Unix: now.Unix(), CPUs: wholeCPUs(limits),
		CPUPercent: min(100, 100*(after.Usage.CPUSeconds-before.Usage.CPUSeconds)/now.Sub(since).Seconds()/limits.CPUs()),
		MemoryUsed: after.Usage.MemoryBytes, Memory: limits.MemoryMiB << 20, DiskUsed: inside.Usage.Guest.DiskUsed, Disk: limits.DiskMiB << 20,
	}})
}
