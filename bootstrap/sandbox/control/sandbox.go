//go:build linux

package control

import (
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// A State is a stage in a sandbox's life.
type State string

// The states. A sandbox of a warm pool is warming, then warm, then running.
const (
	Warming  State = "warming"
	Warm     State = "warm"
	Starting State = "starting"
	Running  State = "running"
	Ending   State = "ending"
)

// Sandbox describes one sandbox to a caller.
type Sandbox struct {
	ID      string `json:"id"`
	Profile string `json:"profile"`
	State   State  `json:"state"`
	*Claim
	// Limits are the sandbox's own, which may be below its profile's.
	Limits spec.Limits `json:"limits,omitzero"`
	Usage  *spec.Usage `json:"usage,omitempty"`
	Tokens *Tokens     `json:"tokens,omitempty"`
	// Paused describes the snapshot of a sandbox in that state. Its Deadline moves
	// on by the time that it stays so.
	Paused *Snapshot `json:"paused,omitempty"`
}

// An Owner is whom a sandbox belongs to: the tenant if there is one, and
// otherwise the Unix user.
type Owner struct {
	// UID is the user who started the sandbox.
	UID    uint32 `json:"owner_uid"`
	Tenant string `json:"tenant,omitempty"`
}

// Is says whether two values name the same owner.
func (o Owner) Is(other Owner) bool {
	return o.Tenant == other.Tenant && (o.Tenant != "" || o.UID == other.UID)
}

// A Claim gives a sandbox to a caller. It holds no secret.
type Claim struct {
	Name string `json:"name,omitempty"`
	Owner
	Started time.Time `json:"started"`
	// Deadline is zero for an unlimited lifetime.
	Deadline time.Time         `json:"deadline,omitzero"`
	Labels   map[string]string `json:"labels,omitempty"`
	Public   *Public           `json:"public,omitempty"`
	// Network narrows the profile's egress policy.
	Network spec.NetworkRules `json:"network,omitzero"`

	// TimePaused is how long it was paused before its last wake. That does not
	// count towards max_lifetime.
	TimePaused time.Duration `json:"time_paused_ns,omitempty"`
	// Renewal is set if it pauses at its Deadline, and is what each wake gives it.
	Renewal time.Duration `json:"renewal_ns,omitempty"`
	// PauseFilesOnly leaves memory and processes out of the pause at its Deadline.
	PauseFilesOnly bool `json:"pause_files_only,omitempty"`
	SecretsOnDisk  bool `json:"secrets_on_disk,omitempty"`
}

// A Reason tells a program why the daemon did not do what it was asked.
type Reason string

// The reasons of a Result whose outcome is Refused. Another host may accept.
const (
	ReasonFull      Reason = "full"
	ReasonDraining  Reason = "draining"
	ReasonQuota     Reason = "quota"     // the tenant's quota on this host is used up
	ReasonNever     Reason = "never"     // the sandbox would not fit even on the empty host
	ReasonUnhealthy Reason = "unhealthy" // the host cannot start such a sandbox
	ReasonBusy      Reason = "busy"      // the caller has too many requests open
)

// The reasons of a Result whose outcome is Denied or Failed.
const (
	ReasonBadKey    Reason = "bad_key"
	ReasonBadToken  Reason = "bad_token"
	ReasonNotFound  Reason = "not_found"       // no such sandbox, or it is someone else's
	ReasonNoProfile Reason = "unknown_profile" // no such profile, or the caller may not use it
	ReasonInvalid   Reason = "invalid"         // such as a limit above the profile's
	ReasonConflict  Reason = "conflict"        // the name is taken
	ReasonTooOld    Reason = "too_old"         // an older agent started the sandbox, which cannot do this
)

// ReasonEnded marks the answer about a sandbox that has ended. The outcome says how.
const ReasonEnded Reason = "ended"

// Because sets the reason, and returns r.
func (r *Result) Because(reason Reason) *Result {
	r.Reason = reason
	return r
}
