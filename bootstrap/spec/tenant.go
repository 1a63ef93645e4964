package spec

import (
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/hex"
	"errors"
	"slices"
	"strings"
)

// KindTenant is the kind of a Tenant.
const KindTenant Kind = "tenant"

// Tenant is a team whose callers share their sandboxes, and see no one else's.
type Tenant struct {
	// Profiles are names and not refs, so that taking a right away never waits
	// for the rollout of a profile.
	Profiles []string `json:"profiles"`
	// Group is the Unix group of the tenant's callers on a host.
	Group string `json:"group,omitempty"`
	// Keys are the KeyDigest of each of its API keys.
	Keys        []string `json:"keys,omitempty"`
	PublicPorts bool     `json:"public_ports,omitempty"`
	Quota       Quota    `json:"quota,omitzero"`
}

// Quota bounds what a tenant's sandboxes take on one host. Nil is no bound.
type Quota struct {
	Sandboxes   *int64 `json:"sandboxes,omitempty"`
	MilliCPUs   *int64 `json:"millicpus,omitempty"`
	MemoryMiB   *int64 `json:"memory_mib,omitempty"`
	DiskMiB     *int64 `json:"disk_mib,omitempty"`
	SnapshotMiB *int64 `json:"snapshot_mib,omitempty"`
}

func (q Quota) bounds() []*int64 {
	return []*int64{q.Sandboxes, q.MilliCPUs, q.MemoryMiB, q.DiskMiB, q.SnapshotMiB}
}

// Tightens says whether t takes away anything that before allowed.
func (t Tenant) Tightens(before Tenant) bool {
	for i, bound := range t.Quota.bounds() {
		if old := before.Quota.bounds()[i]; bound != nil && (old == nil || *bound < *old) {
			return true
		}
	}
	lost := func(old, now []string) bool {
		return slices.ContainsFunc(old, func(item string) bool { return !slices.Contains(now, item) })
	}
	return lost(before.Profiles, t.Profiles) || lost(before.Keys, t.Keys) ||
		before.Group != "" && before.Group != t.Group || before.PublicPorts && !t.PublicPorts
}

// HasKey says whether key is one of the tenant's. The time that it takes does
// not depend on how much of a digest matches.
func (t Tenant) HasKey(key string) bool {
	digest, matches := []byte(KeyDigest(key)), 0
	for _, known := range t.Keys {
		matches |= subtle.ConstantTimeCompare(digest, []byte(known))
	}
	return matches == 1 && key != ""
}

// keyPrefix and lower-case hex are the form that E2B's SDKs insist on.
const keyPrefix = "e2b_"

// NewKey returns a random API key.
func NewKey() string {
	var raw [20]byte
	_, _ = rand.Read(raw[:]) // never fails
	return keyPrefix + hex.EncodeToString(raw[:])
}

// KeyDigest is what Terraform's sha256() makes of a key.
func KeyDigest(key string) string {
	sum := sha256.Sum256([]byte(key))
	return hex.EncodeToString(sum[:])
}

// ParseKeyDigest reads the digest of an API key. Its errors never quote the
// text, which may be the key itself.
func ParseKeyDigest(text string) (string, error) {
	digest := strings.ToLower(strings.Trim(text, " \t\r\n\ufeff"))
	raw, err := hex.DecodeString(digest)
	switch {
	case strings.HasPrefix(digest, keyPrefix):
		return "", errors.New("this is an API key, which must stay out of the state: pass its digest, as `sandfleet key` prints it or sha256() makes it")
	case err != nil || len(raw) != sha256.Size:
		return "", errors.New("this is not a SHA-256 digest: pass the 64 hex digits that `sandfleet key` prints or sha256() makes")
	case digest == KeyDigest(""):
		return "", errors.New("this is the digest of an empty key: check the value that was passed to sha256()")
	}
	return digest, nil
}
