//go:build linux

package firecracker

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"runtime"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/fetch"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/layout"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/store"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/subject"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// dirOutput names the bundle in a record's outputs.
const dirOutput = "dir"

// Subject installs a Firecracker runtime, which is one bundle and nothing else.
type Subject struct {
	// Prove runs a real sandbox on the runtime.
	Prove func(ctx context.Context, runtime spec.Record) error
}

// Observe reports a host that has lost KVM.
func (Subject) Observe(context.Context, spec.Record) []string {
	// Not checkKVM: a plan may run as a user who cannot open the device.
	if _, err := os.Stat(kvmDevice); errors.Is(err, os.ErrNotExist) {
		return []string{kvmDevice + " is missing"}
	}
	return nil
}

// Apply installs the bundle and boots a microVM from it.
func (s Subject) Apply(ctx context.Context, job *subject.Job) (spec.Result, error) {
	want, err := spec.Decode[spec.Firecracker](job.Record)
	if err != nil {
		return spec.Result{}, err
	}
	if err := checkKVM(kvmDevice); err != nil {
		return spec.Result{}, err
	}
	record := job.Record
	if record.Result, err = install(ctx, job, want); err != nil {
		return spec.Result{}, err
	}
	// A job has a result when it goes back to a runtime that has been proved.
	if job.Record.Outputs[dirOutput] != "" {
		return record.Result, nil
	}
	job.Progress("booting a microVM")
	return record.Result, s.Prove(ctx, record)
}

// Resolve implements subject.Resolver: it reads the checksums of a version.
func (Subject) Resolve(ctx context.Context, job *subject.Job, query json.RawMessage) (any, error) {
	return job.Checksums(ctx, query, fetch.FirecrackerChecksums)
}

// Remove leaves the bundle to the collector.
func (Subject) Remove(context.Context, spec.Record) error { return nil }

func install(ctx context.Context, job *subject.Job, want spec.Firecracker) (spec.Result, error) {
	const release = "source"
	attributes := map[string]spec.Artifacts{release: want.Release, kernelFile: want.Kernel}
	if _, ok := want.Initrd[runtime.GOARCH]; ok {
		attributes[initrdFile] = want.Initrd
	}
	var result spec.Result
	artifacts := spec.Artifacts{}
	for _, name := range []string{release, kernelFile, initrdFile} {
		if choices, ok := attributes[name]; ok {
			artifact, err := subject.Artifact(choices, name)
			if err != nil {
				return result, err
			}
			artifacts[name] = artifact
			// Kept, so that a repair or a change to one of them moves nothing else.
			result.Uses = append(result.Uses, store.BlobPath(artifact.Digest))
		}
	}

	dir := filepath.Join(layout.Runtimes, "firecracker-"+spec.Hash(artifacts.Digests()))
	result.Outputs, result.Uses = map[string]string{dirOutput: dir}, append(result.Uses, dir)
	blobs := map[string]string{}
	for name, artifact := range artifacts {
		var err error
		if blobs[name], err = job.Blob(ctx, artifact); err != nil {
			return result, err
		}
	}
	return result, store.Build(dir, func(staging string) (store.Known, error) {
		archive, err := os.Open(blobs[release])
		if err != nil {
			return nil, err
		}
		defer archive.Close()
		err = errors.Join(unpackRelease(archive, runtime.GOARCH, staging), copyFile(blobs[kernelFile], filepath.Join(staging, kernelFile)))
		if initrd, ok := blobs[initrdFile]; ok {
			err = errors.Join(err, copyFile(initrd, filepath.Join(staging, initrdFile)))
		}
		return nil, err
	})
}
