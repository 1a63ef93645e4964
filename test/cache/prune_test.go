//go:build linux

package cache_test

import (
	"os"
	"testing"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/test/cache"
)

func TestPruneKeepsRecentAndHeldEntries(t *testing.T) {
	t.Setenv("SANDFLEET_CACHE", t.TempDir())
	entries := []struct {
		key        string
		held, kept bool
	}{ // newest first
		{key: cache.Key("build", "a"), kept: true},
		{key: cache.Key("build", "b")},
		{key: cache.Key("build", "c"), held: true, kept: true},
		{key: cache.Key("build-tool", "d"), kept: true},
	}
	var dirs []string
	for age, entry := range entries {
		dir, err := cache.Dir(entry.key, func(string) error { return nil })
		if err == nil && entry.held {
			err = cache.Hold(dir)
		}
		if err == nil {
			err = os.Chtimes(dir, time.Time{}, time.Now().Add(-time.Duration(age)*time.Hour))
		}
		if err != nil {
			t.Fatal(err)
		}
		dirs = append(dirs, dir)
	}
	cache.Prune("build", 1)
	for i, entry := range entries {
		if _, err := os.Stat(dirs[i]); (err == nil) != entry.kept {
			t.Errorf("entry %d: kept should be %t, but stat says: %v", i, entry.kept, err)
		}
	}
}
