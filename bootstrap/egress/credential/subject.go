//go:build linux

// Package credential keeps a host's credentials and its authority, and runs the
// inspecting proxy (package inspect) while some policy has requests.
//
// A resource's value is in a file that only root reads, and root sends it to the
// proxy. A sandbox's own value is only in the memory of its supervisor and of the proxy.
package credential

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/inspect"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/layout"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/store"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/subject"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// stored is a credential's file.
type stored struct {
	Format int `json:"format"`
	inspect.Secret
	// Sum is the hash of Secret. It finds a file that was edited or damaged.
	Sum string `json:"sum"`
}

func valueFile(name string) string { return filepath.Join(layout.Credentials, name+".json") }

// read never quotes the file in an error.
func read(name string) (inspect.Secret, error) {
	var file stored
	data, err := os.ReadFile(valueFile(name))
	switch {
	case err != nil:
	case json.Unmarshal(data, &file) == nil && file.Format > spec.Format:
		err = spec.NewerFormat(file.Format)
	case file.Sum != spec.Hash(file.Secret):
		err = fmt.Errorf("%s has been changed", valueFile(name))
	default:
		return file.Secret, nil
	}
	return inspect.Secret{}, err
}

func write(name string, secret inspect.Secret) error {
	if err := errors.Join(os.MkdirAll(layout.Credentials, 0o700), os.Chmod(layout.Credentials, 0o700)); err != nil {
		return err
	}
	return store.WriteJSON(valueFile(name), stored{spec.Format, secret, spec.Hash(secret)}, 0o600)
}

// Subject manages credentials.
type Subject struct{}

// Observe implements subject.Subject. Whether the proxy has the value is
// observed with the policies that use it.
func (Subject) Observe(_ context.Context, record spec.Record) []string {
	want, err := spec.Decode[spec.Credential](record)
	if err != nil {
		return []string{err.Error()}
	}
	if secret, err := read(record.Name); err != nil || spec.Hash(secret.Credential) != spec.Hash(want) {
		return []string{"the credential's file is missing or has changed"}
	}
	var differences []string
	for _, path := range []string{layout.Credentials, valueFile(record.Name)} {
		if info, err := os.Stat(path); err == nil && info.Mode()&0o077 != 0 {
			differences = append(differences, path+" is open to other users")
		}
	}
	return differences
}

// Apply implements subject.Subject. The rollback after a failure carries no secret,
// so Apply itself puts the previous value back.
func (Subject) Apply(ctx context.Context, job *subject.Job) (spec.Result, error) {
	name := job.Record.Name
	want, err := spec.Decode[spec.Credential](job.Record)
	if err != nil {
		return spec.Result{}, err
	}
	previous, missing := read(name)
	secret := inspect.Secret{Credential: want}
	switch {
	case want.Version == "":
	case len(job.Secrets) > 0:
		_ = json.Unmarshal(job.Secrets, &secret.Value) // an error could quote it, and leaves it empty
		secret.Value, err = spec.ParseCredentialValue(secret.Value)
	case previous.Version == want.Version:
		secret.Value = previous.Value
	default:
		err = errors.New("the host does not have this version of the value")
	}
	if err == nil {
		err = write(name, secret)
	}
	if err != nil {
		return spec.Result{}, spec.Fail("store the credential", err, "")
	}
	if err = Sync(ctx); err != nil && missing == nil {
		err = errors.Join(err, write(name, previous))
	}
	return spec.Result{}, err
}

// Remove implements subject.Subject.
func (Subject) Remove(ctx context.Context, record spec.Record) error {
	if err := errors.Join(store.Remove(valueFile(record.Name)), store.RemoveStaged(valueFile(record.Name))); err != nil {
		return err
	}
	return Sync(ctx)
}

// Sweep implements subject.Sweeper.
func (Subject) Sweep(ctx context.Context) error { return uninstall(ctx) }

// Missing fails with the code Waiting unless the host has each of the credentials.
func Missing(names []string) error {
	for _, name := range names {
		if _, err := read(name); err != nil {
			return spec.Fail("wait for "+spec.Ref{Kind: spec.KindCredential, Name: name}.Label(), errors.New("the host does not have it"),
				"Check that it is in the same pool and ready on this host, then apply again.").With(spec.Waiting)
		}
	}
	return nil
}

// namesIn lists the JSON files of a directory, without that ending.
func namesIn(dir string) ([]string, error) {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var names []string
	for _, entry := range entries {
		if name, ok := strings.CutSuffix(entry.Name(), ".json"); ok {
			names = append(names, name)
		}
	}
	return names, err
}
