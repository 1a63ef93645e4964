package spec

import (
	"strings"
	"testing"
)

func TestWhatTightensATenant(t *testing.T) {
	before := Tenant{Profiles: []string{"p"}, Group: "g", Keys: []string{"k"}, PublicPorts: true, Quota: Quota{Sandboxes: new(int64(2))}}
	for name, c := range map[string]struct {
		change   func(*Tenant)
		tightens bool
	}{
		"another key":    {func(t *Tenant) { t.Keys = []string{"l"} }, true},
		"no profile":     {func(t *Tenant) { t.Profiles = nil }, true},
		"another group":  {func(t *Tenant) { t.Group = "h" }, true},
		"private ports":  {func(t *Tenant) { t.PublicPorts = false }, true},
		"a lower quota":  {func(t *Tenant) { t.Quota.Sandboxes = new(int64(0)) }, true},
		"a second bound": {func(t *Tenant) { t.Quota.SnapshotMiB = new(int64(9)) }, true},
		"a second key":   {func(t *Tenant) { t.Keys = []string{"k", "l"} }, false},
		"no quota":       {func(t *Tenant) { t.Quota = Quota{} }, false},
	} {
		after := before
		if c.change(&after); after.Tightens(before) != c.tightens {
			t.Errorf("%s: want Tightens to be %t", name, c.tightens)
		}
	}
}

func TestKeyDigests(t *testing.T) {
	key := NewKey()
	digest, err := ParseKeyDigest("\ufeff" + strings.ToUpper(KeyDigest(key)) + "\r\n")
	if tenant := (Tenant{Keys: []string{digest}}); err != nil || !tenant.HasKey(key) || tenant.HasKey(digest) || tenant.HasKey(NewKey()) {
		t.Errorf("the digest %q of %q does not admit just that key: %v", digest, key, err)
	}
	for _, wrong := range []string{key, KeyDigest(""), digest[1:], "correct horse"} {
		if _, err := ParseKeyDigest(wrong); err == nil || strings.Contains(err.Error(), wrong) {
			t.Errorf("%q gives the error %v", wrong, err)
		}
	}
}
