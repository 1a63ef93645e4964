//go:build linux

package firecracker

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"runtime"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/fetch"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/capacity"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/layout"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/store"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/subject"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/payload/initbin"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/runtimes/firecracker/kernel"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// The outputs of a runtime's record.
const (
	dirOutput = "dir" // the bundle
	// initrdOutput is set if the bundle has an initrd that the spec may not name.
	initrdOutput = "initrd"
)

// Subject installs a Firecracker runtime, which is one bundle and nothing else.
type Subject struct {
	// Prove runs a real sandbox on the runtime.
	Prove func(ctx context.Context, runtime spec.Record) error
}

// Observe reports a host that has lost KVM.
func (Subject) Observe(context.Context, spec.Record) []string {
	// Not checkKVM: a plan may run as a user who cannot open the device.
	if _, err := os.Stat(capacity.KVMDevice); errors.Is(err, os.ErrNotExist) {
		return []string{capacity.KVMDevice + " is missing"}
	}
	return nil
}

// Apply installs the bundle and boots a microVM from it.
func (s Subject) Apply(ctx context.Context, job *subject.Job) (spec.Result, error) {
	want, err := spec.Decode[spec.Firecracker](job.Record)
	if err != nil {
		return spec.Result{}, err
	}
	if err := checkKVM(capacity.KVMDevice); err != nil {
		return spec.Result{}, err
	}
	record := job.Record
	if record.Result, err = install(ctx, job, want); err != nil {
		return spec.Result{}, err
	}
	// The job's record has outputs only in a rollback, to a runtime that is already proved.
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
			// The blobs are kept, so that a repair or a change to one artifact transfers no other.
			result.Uses = append(result.Uses, store.BlobPath(artifact.Digest))
		}
	}

	blobs := map[string]string{}
	for name, artifact := range artifacts {
		var err error
		if blobs[name], err = job.Blob(ctx, artifact); err != nil {
			return result, err
		}
	}
	content, packaged := any(artifacts.Digests()), kernel.IsPackage(blobs[kernelFile])
	_, ownInitrd := artifacts[initrdFile]
	if packaged { // the initrd holds the init
		content = []any{content, initbin.Digest()}
	}
	dir := filepath.Join(layout.Runtimes, "firecracker-"+spec.Hash(content))
	result.Outputs, result.Uses = map[string]string{dirOutput: dir}, append(result.Uses, dir)
	if packaged {
		result.Outputs[initrdOutput] = "true"
	}
	return result, store.Build(dir, func(staging string) (store.Known, error) {
		archive, err := os.Open(blobs[release])
		if err != nil {
			return nil, err
		}
		defer archive.Close()
		err = unpackRelease(archive, runtime.GOARCH, staging)
		if packaged {
			job.Progress("unpacking the kernel package")
			err = errors.Join(err, unpackKernel(ctx, blobs[kernelFile], staging, !ownInitrd))
		} else {
			err = errors.Join(err, copyFile(blobs[kernelFile], filepath.Join(staging, kernelFile)))
		}
		if ownInitrd {
			err = errors.Join(err, copyFile(blobs[initrdFile], filepath.Join(staging, initrdFile)))
		}
		return nil, err
	})
}

// unpackKernel writes a package's kernel into dir, and if asked the initrd made from its modules.
func unpackKernel(ctx context.Context, name, dir string, withInitrd bool) error {
	guestInit, err := initbin.For(runtime.GOARCH)
	if err != nil {
		return err
	}
	deb, err := os.Open(name)
	if err != nil {
		return err
	}
	defer deb.Close()
	image, initrd, err := kernel.Unpack(ctx, deb, guestInit, dir)
	if err == nil && withInitrd {
		err = writeFile(filepath.Join(dir, initrdFile), bytes.NewReader(initrd), 0o644)
	}
	if err != nil {
		return err
	}
	return writeFile(filepath.Join(dir, kernelFile), bytes.NewReader(image), 0o644)
}
