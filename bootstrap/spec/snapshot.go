package spec

import "time"

// Idle says when a profile's sandboxes pause, and how long snapshots are kept.
type Idle struct {
	// PauseAfter is zero if they pause only when asked, and at a shutdown.
	PauseAfter time.Duration `json:"pause_after_ns,omitempty"`
	// KeepPaused is zero for no limit.
	KeepPaused time.Duration `json:"keep_paused_ns,omitempty"`
}

// Setup prepares the files that a profile's sandboxes start with.
type Setup struct {
	// Run holds shell scripts, which run in order.
	Run []string `json:"run"`
	// Policy and User replace the profile's while they run.
	Policy *Ref   `json:"policy,omitempty"`
	User   string `json:"user,omitempty"`
}

// MinPauseAfter is the shortest time over which idleness can be judged.
const MinPauseAfter = time.Second

// Expiry is when a snapshot of the profile that is made now expires, or zero.
func (p Profile) Expiry(now time.Time) time.Time {
	if p.Idle == nil || p.Idle.KeepPaused == 0 {
		return time.Time{}
	}
	return now.Add(p.Idle.KeepPaused)
}
