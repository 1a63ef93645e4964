//go:build linux

package e2b

import (
	"net/http"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/api/cluster"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/control"
)

// lifecycle is what a create asks to happen at the timeout.
type lifecycle struct {
	AutoPause       bool  `json:"autoPause"`
	AutoPauseMemory *bool `json:"autoPauseMemory"`
	AutoResume      struct {
		Enabled bool `json:"enabled"`
	} `json:"autoResume"`
}

func isFalse(setting *bool) bool { return setting != nil && !*setting }

func (l lifecycle) apply(start *cluster.Call, kept *notes) {
	start.Request.PauseAtDeadline, start.Request.FilesOnly = l.AutoPause, isFalse(l.AutoPauseMemory)
	kept.AutoResume = l.AutoResume.Enabled
}

func isPaused(sandbox control.Sandbox) bool {
	return sandbox.State == control.Paused || sandbox.State == control.Pausing
}

func pause(c *call) error {
	var settings struct {
		Memory *bool `json:"memory"`
		// Every pause needs the guest's answer.
		RequireHealthyGuest bool `json:"requireHealthyGuest"`
	}
	if err := c.settings(&settings); err != nil {
		return err
	}
	reply, err := c.ask(control.Request{Op: control.OpPause, Saving: control.Saving{FilesOnly: isFalse(settings.Memory)}}, nil)
	switch {
	case cluster.ReasonOf(err) == control.ReasonConflict: // to the SDKs, 409 means that it is paused
		return failf(http.StatusBadRequest, "%v", err)
	case err != nil:
		return err
	case reply.Result.Reason == control.ReasonPaused:
		return failf(http.StatusConflict, "the sandbox is paused already")
	}
	return c.answer(http.StatusNoContent, nil)
}

// connect resumes a sandbox that is paused, and never shortens a timeout.
func connect(c *call) error {
	var settings struct {
		timeoutSettings
		Memory *bool `json:"memory"`
	}
	if err := c.settings(&settings); err != nil {
		return err
	} else if isFalse(settings.Memory) {
		return unsupported("dropping a sandbox's memory when it resumes", "Pause it without its memory.")
	}
	life, err := lifetime(settings.Timeout)
	if err != nil {
		return err
	}
	sandbox, err := cluster.One(c.ask(control.Request{Op: control.OpResume, Lifetime: life}, nil))
	if err != nil {
		return err
	}
	return c.answer(http.StatusOK, c.describe(sandbox))
}

// health wakes nothing. A sandbox that the next call would wake counts as running.
func health(c *call) error {
	if saved := c.sandbox.Paused; saved != nil && !notesOf(c.sandbox).AutoResume && (saved.Cause == control.PausedOnRequest || saved.Cause == control.PausedAtDeadline) {
		return errPaused
	}
	return c.answer(http.StatusNoContent, nil)
}

var errPaused = failf(http.StatusBadGateway, "a running sandbox was not found: it is paused, so connect to it first")
