//go:build linux

package ledger

import (
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/store"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// A Recipe is everything needed to start a sandbox.
type Recipe struct {
	Name string `json:"name"`
	// Token follows the profile through a rename.
	Token   string       `json:"token,omitempty"`
	Profile spec.Profile `json:"profile"`
	Parts
}

// Parts are the runtime and the image that a profile was proved with. They are
// the notes of its record, so a profile keeps running on them until it has
// been proved with their successors.
type Parts struct {
	Runtime spec.Record `json:"runtime"`
	// ImageDir is empty for a sandbox that holds only the init.
	ImageDir string `json:"image_dir,omitempty"`
	// SetupDir holds a snapshot of the files after the profile's setup, and
	// ServiceDir one of the memory once its service was up. Either may be empty.
	SetupDir   string `json:"setup_dir,omitempty"`
	ServiceDir string `json:"service_dir,omitempty"`
	// Proved tells one apply of a profile from the next, which may have
	// repaired the bytes that warm sandboxes were started from.
	Proved time.Time `json:"proved"`
}

// Bundles lists what must not be collected while the parts are in use.
func (p Parts) Bundles() []string {
	bundles := append([]string(nil), p.Runtime.Uses...)
	for _, dir := range []string{p.ImageDir, p.SetupDir, p.ServiceDir} {
		if dir != "" {
			bundles = append(bundles, dir)
		}
	}
	return bundles
}

// RecipeOf reads the record of a profile.
func RecipeOf(record spec.Record) (Recipe, error) {
	profile, err := spec.Decode[spec.Profile](record)
	if err != nil {
		return Recipe{}, err
	}
	recipe := Recipe{Name: record.Name, Token: record.Token, Profile: profile}
	if err := json.Unmarshal(record.Notes, &recipe.Parts); err != nil {
		return Recipe{}, fmt.Errorf("read the parts of %s: %w", record.Label(), err)
	}
	return recipe, nil
}

// Same says whether two recipes come from one apply of one profile, and have
// the same limits.
func (r Recipe) Same(other Recipe) bool {
	return r.Name == other.Name && r.Proved.Equal(other.Proved) && r.Profile.Limits == other.Profile.Limits
}

// OfProfile says whether the recipe comes from a profile, which keeps its token
// through a rename and its name through an import. tokens are those of the host's
// profiles: one that was renamed may have left its name to another.
func (r Recipe) OfProfile(name, token string, tokens []string) bool {
	if r.Token != "" && (r.Token == token || slices.Contains(tokens, r.Token)) {
		return r.Token == token
	}
	return r.Name == name
}

// ProfileTokens lists the tokens of the host's profiles.
func ProfileTokens() (tokens []string, err error) {
	records, err := store.Records(spec.KindProfile)
	for _, record := range records {
		tokens = append(tokens, record.Token)
	}
	return tokens, err
}

// InsideEvidence says whether the runtime records what happens inside the sandbox.
func (r Recipe) InsideEvidence() bool {
	return r.Profile.Evidence && !r.Profile.OutsideEvidenceOnly && r.Runtime.Kind.Runtime().InsideEvidence
}
