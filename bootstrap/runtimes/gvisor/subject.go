//go:build linux

package gvisor

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/fetch"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/layout"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/store"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/subject"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/runtimes/containers"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/runtimes/machine"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

const (
	runsc = "runsc"
	// outputDir is the record's output that holds the bundle's path.
	outputDir = "dir"
)

// Subject manages installations of gVisor.
type Subject struct {
	// Prove runs one real sandbox on a runtime that has no saved record yet.
	Prove func(ctx context.Context, runtime spec.Record) error
}

// Observe implements subject.Subject.
func (Subject) Observe(_ context.Context, record spec.Record) []string {
	settings, err := spec.Decode[spec.GVisor](record)
	if err != nil {
		return []string{err.Error()}
	}
	differences := offered(record, settings).Differences()
	if err := checkHost(settings.Platform); err != nil {
		differences = append(differences, spec.AsFailure(err).Cause)
	}
	return differences
}

// Apply implements subject.Subject. The release is proved before an engine is
// pointed at it, and sandboxes use it once the record has been saved.
func (s Subject) Apply(ctx context.Context, job *subject.Job) (spec.Result, error) {
	record := job.Record
	settings, err := spec.Decode[spec.GVisor](record)
	if err != nil {
		return spec.Result{}, err
	}
	if err := checkHost(settings.Platform); err != nil {
		return spec.Result{}, err
	}
	// A result is given in a rollback to a release that has been proved.
	proved := record.Outputs[outputDir] != ""
	if record.Result, err = install(ctx, job, settings); err != nil {
		return spec.Result{}, err
	}
	if !proved {
		job.Progress("running a sandbox")
		if err := s.Prove(ctx, record); err != nil {
			return spec.Result{}, spec.Fail("prove gVisor with a sandbox", err, remedyFor(err))
		}
	}
	if job.Renamed != nil { // its entries have the names that ours need
		if err := s.Remove(ctx, *job.Renamed); err != nil {
			return spec.Result{}, err
		}
	}
	supported := askFeatures(ctx, record.Outputs[outputDir])
	if ctx.Err() != nil { // it may have cut the answers short
		return spec.Result{}, context.Cause(ctx)
	}
	record.Outputs[outputFeatures] = strings.Join(supported, ",")
	var warnings []string
	for _, content := range []machine.Content{machine.Memory, machine.Files} {
		if err := supported.canSave(content); err != nil {
			warnings = append(warnings, fmt.Sprintf("Sandboxes run, but %v", err))
		}
	}
	registration := offered(record, settings)
	registration.Prove, registration.Warn = !proved, func(sentence string) { warnings = append(warnings, sentence) }
	if err := registration.Register(ctx); err != nil {
		return spec.Result{}, err
	}
	if len(warnings) > 0 {
		record.Outputs[spec.OutputWarnings] = strings.Join(warnings, "\n")
	}
	return record.Result, nil
}

// Remove implements subject.Subject.
func (Subject) Remove(ctx context.Context, record spec.Record) error {
	return containers.Runtime{Name: record.Name}.Register(ctx)
}

// Sweep implements subject.Sweeper.
func (Subject) Sweep(ctx context.Context) error { return containers.UnregisterAll(ctx) }

// Resolve implements subject.Resolver: it reads the checksums of a version.
func (Subject) Resolve(ctx context.Context, job *subject.Job, query json.RawMessage) (any, error) {
	return job.Checksums(ctx, query, fetch.GVisorChecksums)
}

func offered(record spec.Record, settings spec.GVisor) containers.Runtime {
	return containers.Runtime{Name: record.Name, Bundle: record.Outputs[outputDir], Platform: settings.Platform, Engines: settings.Register}
}

// install builds the bundle. The downloads are kept, so that a damaged bundle
// is mended without fetching them again.
func install(ctx context.Context, job *subject.Job, settings spec.GVisor) (spec.Result, error) {
	release, err := subject.Artifact(settings.Release, "source")
	if err != nil {
		return spec.Result{}, err
	}
	shim, looseShim := settings.Shim[runtime.GOARCH]
	dir := filepath.Join(layout.Runtimes, "gvisor-"+spec.Hash([]spec.Digest{release.Digest, shim.Digest}))
	result := spec.Result{Outputs: map[string]string{outputDir: dir}, Uses: []string{dir, store.BlobPath(release.Digest)}}
	if looseShim {
		result.Uses = append(result.Uses, store.BlobPath(shim.Digest))
	}
	return result, store.Build(dir, func(staging string) (store.Known, error) {
		err := add(ctx, job, release, staging, runsc)
		if err == nil && looseShim {
			err = add(ctx, job, shim, staging, spec.GVisorShim)
		}
		return nil, err
	})
}

// add unpacks an artifact, which must be or hold the named program.
func add(ctx context.Context, job *subject.Job, artifact spec.Artifact, staging, program string) error {
	path, err := job.Blob(ctx, artifact)
	if err != nil {
		return err
	}
	download, err := os.Open(path)
	if err != nil {
		return err
	}
	defer download.Close()
	dir, err := os.OpenRoot(staging)
	if err != nil {
		return err
	}
	defer dir.Close()
	if err = unpack(download, dir, program); err == nil {
		err = checkProgram(dir, program)
	}
	if err != nil {
		return spec.Fail("unpack the release", err, "Give upstream's gvisor.tar.bz2 or gvisor.tar.zstd, or the "+program+" program itself.")
	}
	return nil
}
