//go:build linux

// Package containers makes gVisor a runtime of Docker, containerd and Podman.
//
// An engine's configuration gains one entry, which names a launcher at a path
// that never changes. The launcher runs Launch, which picks the release, adds
// runsc's flags and applies the egress policy. So an upgrade or a new policy
// touches neither the engine nor its configuration.
package containers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/store"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/runtimes/containers/config"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// Runtime is an installation of gVisor, and the engines that should offer it.
type Runtime struct {
	Name     string
	Bundle   string
	Platform string
	Engines  map[spec.Engine]spec.Registration
	// Prove has Register run a container through each engine that is running.
	Prove bool
	// Warn is told of an engine that is stopped, and so is not proved.
	Warn func(sentence string)
}

// An engine is what differs between Docker, containerd and Podman.
type engine interface {
	// file is the configuration that holds our entry.
	file() configFile
	// check fails if the engine is missing or could not take the entry.
	check(ctx context.Context, entry config.Entry, wanted spec.Registration) error
	// load makes the engine offer an entry that is in its file, and confirms it.
	load(ctx context.Context, entry config.Entry, edited bool) error
	// run runs a trial container to its end, or returns errStopped.
	run(ctx context.Context, t trial) error
	// unload writes the file without our entry, and makes the engine forget it.
	unload(ctx context.Context, program string, edited []byte) error
}

// engines returns every engine, whether or not it should offer r.
func (r Runtime) engines() map[spec.Engine]engine {
	return map[spec.Engine]engine{spec.Docker: docker{}, spec.Containerd: findContainerds()[0], spec.Podman: podman{r.Name}}
}

// Register makes the runtime known to exactly the engines in r.Engines.
func (r Runtime) Register(ctx context.Context) error {
	engines := r.engines()
	var problems []error
	for _, name := range slices.Sorted(maps.Keys(engines)) {
		l := launcher{r.Name, name}
		if _, wanted := r.Engines[name]; !wanted {
			if err := unregister(ctx, engines[name], l); err != nil {
				problems = append(problems, spec.Fail(fmt.Sprintf("unregister from %s", name), err, ""))
			}
		} else if err := r.register(ctx, engines[name], l); err != nil {
			return spec.Fail(fmt.Sprintf("register with %s", name), err, "")
		}
	}
	return errors.Join(problems...)
}

// UnregisterAll takes out the entries of every runtime that has a launcher.
func UnregisterAll(ctx context.Context) error {
	var problems []error
	for _, l := range launchers() {
		problems = append(problems, Runtime{Name: l.runtime}.Register(ctx))
	}
	return errors.Join(problems...)
}

func (r Runtime) register(ctx context.Context, e engine, l launcher) error {
	registration := r.Engines[l.engine]
	entry := l.entry(registration.Name)
	if err := errors.Join(e.check(ctx, entry, registration), checkPolicy(registration.Policy)); err != nil {
		return err
	}
	data, edited, err := e.file().with(entry)
	if err != nil {
		return err
	}
	if err := l.install(r.settings(l.engine)); err != nil {
		return err
	}
	if registration.Policy != "" {
		if err := l.admit(registration.Ingress); err != nil {
			return err
		}
	}
	load := func() error {
		if edited {
			if err := e.file().write(data); err != nil {
				return err
			}
		}
		return e.load(ctx, entry, edited)
	}
	if !r.Prove {
		return load()
	}
	steps := []func() error{load, func() error { return r.prove(ctx, l, e, entry) }}
	if l.engine == spec.Containerd {
		// Its trial needs no entry, so a shim that fails costs it no restart.
		slices.Reverse(steps)
	}
	if err := steps[0](); err != nil {
		return err
	}
	return steps[1]()
}

func unregister(ctx context.Context, e engine, l launcher) error {
	err := removeEntry(ctx, e, l)
	if l.engine == spec.Containerd {
		for _, former := range findContainerds()[1:] {
			err = errors.Join(err, removeEntry(ctx, former, l))
		}
	}
	if errors.Is(err, config.ErrDefault) {
		return err // without its launcher, the engine could start nothing by default
	}
	// Whatever else became of the file, no container may start through the entry.
	return errors.Join(err, l.remove())
}

func removeEntry(ctx context.Context, e engine, l launcher) error {
	if err := e.file().removeStaged(); err != nil {
		return err
	}
	data, edited, err := e.file().without(l.program())
	if err != nil || !edited {
		return err
	}
	return e.unload(ctx, l.program(), data)
}

// Differences says where the engines depart from what Register leaves.
func (r Runtime) Differences() []string {
	var differences []string
	for _, name := range slices.Sorted(maps.Keys(r.Engines)) {
		l, file := launcher{r.Name, name}, r.engines()[name].file()
		switch _, edited, err := file.with(l.entry(r.Engines[name].Name)); {
		case err != nil:
			differences = append(differences, spec.AsFailure(err).Reason())
		case edited:
			differences = append(differences, fmt.Sprintf("runtime %q in %s is missing or has changed", r.Engines[name].Name, file.path))
		}
		differences = append(differences, l.differences(r.settings(name))...)
	}
	return differences
}

func (r Runtime) settings(name spec.Engine) settings {
	want := r.Engines[name]
	s := settings{Format: spec.Format, Bundle: r.Bundle, Platform: r.Platform, Policy: want.Policy, Ingress: want.Ingress}
	if name == spec.Containerd && want.Policy != "" {
		s.ClusterDomain = cmp.Or(want.ClusterDomain, spec.DefaultClusterDomain)
	}
	return s
}

// checkPolicy takes any version of the policy, since containers follow it by name.
func checkPolicy(name string) error {
	if name == "" {
		return nil
	}
	_, err := store.Record(spec.KindPolicy, name)
	if errors.Is(err, fs.ErrNotExist) {
		return spec.Fail(fmt.Sprintf("wait for policy %q", name), errors.New("the host does not have it"),
			"Check that it is in the same pool and ready on this host, then apply again.").With(spec.Waiting)
	}
	return err
}

func notInstalled(what string) error {
	return spec.Fail("find "+what, errors.New("it is not installed"), "Install the engine first, or take it out of register.")
}
