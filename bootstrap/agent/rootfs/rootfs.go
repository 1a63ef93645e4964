//go:build linux

// Package rootfs is the subject that keeps root filesystem images on a host.
//
// An image is a bundle named after everything that decides its bytes. Its layers stay in
// the blob cache while it is in use, so that its next version fetches only those that changed.
package rootfs

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/layout"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/store"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/subject"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/image"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/image/source"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/payload/initbin"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/runtimes/machine"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// Subject implements subject.Subject, subject.Stager and subject.Resolver.
type Subject struct{}

// Observe checks the link. The reconciler checks the bundle that it leads to.
func (Subject) Observe(_ context.Context, record spec.Record) []string {
	link, target := layout.Image(record.Name), filepath.Join(record.Outputs["dir"], spec.ImageExt4)
	if !store.LinksTo(target, link) {
		return []string{fmt.Sprintf("%s does not lead to %s", link, target)}
	}
	return nil
}

// Apply builds the image unless the host has it. The link changes last, so a failure leaves
// the previous image in place.
func (Subject) Apply(ctx context.Context, job *subject.Job) (spec.Result, error) {
	want, err := spec.Decode[spec.Image](job.Record)
	if err != nil {
		return spec.Result{}, err
	}
	// A staged image is there already, and a rollback must need neither a registry nor a builder.
	result := job.Record.Result
	if dir := result.Outputs["dir"]; dir == "" || len(store.Verify(dir)) > 0 {
		if result, err = provide(ctx, job, want); err != nil {
			return spec.Result{}, err
		}
	}
	return result, store.Link(filepath.Join(result.Outputs["dir"], spec.ImageExt4), layout.Image(job.Record.Name))
}

// Stage builds the image, and changes no link.
func (Subject) Stage(ctx context.Context, job *subject.Job) (spec.Result, error) {
	want, err := spec.Decode[spec.Image](job.Record)
	if err != nil {
		return spec.Result{}, err
	}
	return provide(ctx, job, want)
}

// Remove deletes the link.
func (Subject) Remove(_ context.Context, record spec.Record) error {
	return store.Remove(layout.Image(record.Name))
}

// Resolve answers a spec.ImageReference with its digest.
func (Subject) Resolve(ctx context.Context, job *subject.Job, query json.RawMessage) (any, error) {
	var ref spec.ImageReference
	if err := json.Unmarshal(query, &ref); err != nil {
		return nil, fmt.Errorf("read the question: %w", err)
	}
	client, err := registryClient(job, ref)
	if err != nil {
		return nil, err
	}
	return client.Resolve(ctx)
}

func provide(ctx context.Context, job *subject.Job, want spec.Image) (spec.Result, error) {
	if want.Builder != image.Builder(initbin.Digest()) {
		return spec.Result{}, spec.Fail("build the image", errors.New("the host's agent is of another release than the provider"),
			"Apply the pool first, which updates the agent.").With(spec.Waiting)
	}
	in := input{job: job, want: want}
	img, err := in.open(ctx)
	if err != nil {
		return spec.Result{}, err
	}
	defer img.Close()

	for _, file := range want.Files {
		in.blobs = append(in.blobs, store.BlobPath(file.Digest))
	}
	dir := filepath.Join(layout.Images, spec.Hash([]any{want.Builder, img.Manifest, want.Files, want.SizeMiB}))
	err = store.Build(dir, func(staging string) (store.Known, error) {
		if err := in.fetchLayers(ctx, img.Layers); err != nil {
			return nil, err
		}
		if err := in.readFiles(ctx, want.Files); err != nil {
			return nil, err
		}
		job.Progress("building the filesystems from %d layers", len(img.Layers))
		return build(ctx, staging, img, want)
	})
	if err != nil {
		return spec.Result{}, err
	}
	digest, err := store.Sealed(dir, spec.ImageExt4)
	if err != nil {
		return spec.Result{}, err
	}
	if expected := want.Expected[runtime.GOARCH]; expected != "" && digest != expected {
		return spec.Result{}, spec.Fail("compare the image", fmt.Errorf("this host built %s, and the others %s", digest, expected),
			"The same input must give the same bytes: check this host's memory and disk.")
	}
	return spec.Result{
		Outputs: map[string]string{"dir": dir, "digest": string(digest), "architecture": runtime.GOARCH},
		Uses:    append(in.blobs, dir),
	}, nil
}

func build(ctx context.Context, dir string, img *source.Image, want spec.Image) (store.Known, error) {
	guestInit, err := initbin.For(runtime.GOARCH)
	if err != nil {
		return nil, err
	}
	opts := image.Options{
		Ext4: filepath.Join(dir, spec.ImageExt4), EROFS: filepath.Join(dir, spec.ImageEROFS), Init: guestInit,
		Files: want.Files, SizeMiB: want.SizeMiB, MaxMiB: want.MaxMiB, MaxEntries: want.MaxEntries,
	}
	built, err := image.Build(ctx, img, opts)
	if err != nil {
		return nil, err
	}
	config, err := json.Marshal(built.Config)
	if err := errors.Join(err, machine.WriteInitVersion(dir)); err != nil {
		return nil, err
	}
	return store.Known{spec.ImageExt4: built.Digest}, os.WriteFile(filepath.Join(dir, spec.ImageConfigFile), config, 0o644)
}
