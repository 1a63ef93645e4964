//go:build linux

// Package subject is the contract between the agent's reconciler and the things
// that it manages. Tokens, locks, rollback and collection are the reconciler's.
package subject

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"runtime"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/fetch"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/store"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// Subject manages one kind of resource on a host.
type Subject interface {
	// Observe says how the host really differs from a record, a sentence each.
	// It changes nothing. The reconciler has checked the record's bundles itself.
	Observe(ctx context.Context, record spec.Record) []string
	// Apply makes the host match job.Record, and ends with a proof. It can be
	// repeated after any interruption. If it fails, the reconciler applies the
	// previous record again, or calls Remove if there was none.
	Apply(ctx context.Context, job *Job) (spec.Result, error)
	// Remove undoes all or any part of Apply. The record's Result is empty if
	// Apply never finished. Bundles and blobs are left to the collector.
	Remove(ctx context.Context, record spec.Record) error
}

// Resolver is a Subject that answers a spec.Question. The job has no record.
type Resolver interface {
	Resolve(ctx context.Context, job *Job, query json.RawMessage) (answer any, err error)
}

// Advisor is a Subject that can find a record pointless on this host, in a way
// that another apply would not mend. Advise says why, a sentence each.
type Advisor interface {
	Advise(record spec.Record) []string
}

// Sweeper is a Subject that puts things outside our own directories. When a host
// leaves its pool, Sweep removes those whose record has been lost.
type Sweeper interface {
	Sweep(ctx context.Context) error
}

// Job is one change, with what a subject needs to carry it out.
type Job struct {
	// Record is what the host should have. Its Result is empty, except after a
	// Stage, and when the reconciler rolls back to it after a failure.
	Record spec.Record
	// Previous is the last record that was applied or tried, or nil.
	Previous *spec.Record
	// Renamed is the record that this resource has under its old name, or nil.
	// The reconciler removes it after the change, and applies it again after a failure.
	Renamed *spec.Record
	// Secrets come from the provider block, and must never be stored.
	Secrets json.RawMessage
	Blobs   *store.Blobs
	// Progress adds a line to the provider's log.
	Progress func(format string, args ...any)
}

// Client returns an HTTP client with the pool's proxy and authorities.
func (j *Job) Client() (*http.Client, error) {
	pool, err := store.Pool()
	if err != nil {
		return nil, err
	}
	return fetch.NewClient(pool.Download)
}

// Checksums answers a query that is a spec.Release, through the pool's proxy.
func (j *Job) Checksums(ctx context.Context, query json.RawMessage, read fetch.ChecksumReader) (spec.Checksums, error) {
	var release spec.Release
	if err := json.Unmarshal(query, &release); err != nil {
		return nil, err
	}
	client, err := j.Client()
	if err != nil {
		return nil, err
	}
	return read(ctx, client, release)
}

// Artifact picks this host's architecture. attribute is for the error.
func Artifact(artifacts spec.Artifacts, attribute string) (spec.Artifact, error) {
	artifact, ok := artifacts[runtime.GOARCH]
	if !ok {
		return artifact, spec.Fail("choose a file", fmt.Errorf("the host is %s, and %s has nothing for that", runtime.GOARCH, attribute),
			fmt.Sprintf("Add %s.%s, or take the host out of the pool.", attribute, runtime.GOARCH))
	}
	return artifact, nil
}

// Blob returns the path of an artifact's verified bytes, which it downloads
// unless the host has them. List store.BlobPath in Uses to keep them.
func (j *Job) Blob(ctx context.Context, artifact spec.Artifact) (string, error) {
	path := store.BlobPath(artifact.Digest)
	if j.Blobs.Has(artifact.Digest) {
		return path, nil
	}
	if artifact.URL == "" {
		return "", spec.Fail("find the upload", fmt.Errorf("the host does not have %s", artifact.Digest), "Apply again.")
	}
	client, err := j.Client()
	if err != nil {
		return "", err
	}
	j.Progress("downloading %s", artifact.URL)
	body, err := fetch.Open(ctx, client, artifact.URL)
	if err != nil {
		return "", err
	}
	defer body.Close()
	if err := j.Blobs.Add(artifact.Digest, body); err != nil {
		return "", spec.Fail("download "+artifact.URL, err, "")
	}
	return path, nil
}

// Need returns the record of a resource that the job depends on. It fails with
// the code Waiting unless the host has exactly that version.
func Need(ref spec.Ref) (spec.Record, error) {
	record, err := store.Record(ref.Kind, ref.Name)
	if errors.Is(err, fs.ErrNotExist) || err == nil && record.Hash != ref.Hash {
		return record, spec.Fail("wait for "+ref.Label(), errors.New("the host does not have this version of it"),
			"Check that it is in the same pool and ready on this host, then apply again.").With(spec.Waiting)
	}
	return record, err
}
