//go:build linux

package e2b

import "github.com/sandfleet/terraform-provider-sandfleet/bootstrap/api/cluster"

// lifecycle is what a create asks to happen at the timeout.
type lifecycle struct {
	AutoPause       bool  `json:"autoPause"`
	AutoPauseMemory *bool `json:"autoPauseMemory"`
	AutoResume      struct {
		Enabled bool `json:"enabled"`
	} `json:"autoResume"`
}

func (l lifecycle) apply(*cluster.Call, *notes) error {
	if l.AutoPause || l.AutoResume.Enabled {
		return unsupported("pausing at the timeout", "")
	}
	return nil
}
