//go:build linux

package ledger

import (
	"bytes"
	"encoding/json"
	"os"
	"strings"
	"testing"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/store"
	"github.com/sandfleet/terraform-provider-sandfleet/test/layouttest"
)

// A sandbox outlives an upgrade, so the next daemon reads and rewrites its entry.
// The sample is that of a sandbox of the API. Never change it.
func TestStoredEntryOpensWhole(t *testing.T) {
	layouttest.Root(t)
	const id ID = "e8fd5647d648"
	sample, err := os.ReadFile("testdata/format1.json")
	if err == nil {
		err = store.WriteFile(id.path(entryFile), sample, 0o600)
	}
	if err != nil {
		t.Fatal(err)
	}
	entry, err := Read(id)
	if err != nil {
		t.Fatal(err)
	}
	if got, err := json.Marshal(entry); !bytes.Equal(got, bytes.TrimSpace(sample)) {
		t.Errorf("the entry was rewritten (%v):\n got %s\nwant %s", err, got, sample)
	}
}

// One in 280 random IDs would be all digits.
func TestAnIDIsNeverANumber(t *testing.T) {
	for range 10_000 {
		if id := string(NewID()); !IsID(id) || strings.Trim(id, "0123456789") == "" {
			t.Fatalf("got the ID %s", id)
		}
	}
}

func TestARecipeFollowsItsProfileThroughARenameOrAnImport(t *testing.T) {
	recipe := Recipe{Name: "python", Token: "first"}
	if tokens := []string{"first", "second"}; !recipe.OfProfile("renamed", "first", tokens) || recipe.OfProfile("python", "second", tokens) {
		t.Error("a new profile has taken the recipe together with the old name")
	}
	if !recipe.OfProfile("python", "imported", []string{"imported"}) {
		t.Error("an import has lost the recipe")
	}
}
