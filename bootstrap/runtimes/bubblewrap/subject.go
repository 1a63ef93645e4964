//go:build linux

package bubblewrap

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/guest/system"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/layout"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/store"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/subject"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// outputProgram is the record's output that holds bwrap's path.
const outputProgram = "program"

// hostPrograms are where packages put bwrap. PATH is not searched, since it is the login's.
var hostPrograms = []string{"/usr/local/bin/bwrap", "/usr/bin/bwrap", "/bin/bwrap"}

// Subject manages installations of bubblewrap.
type Subject struct {
	// Prove runs one real sandbox on a runtime that has no saved record yet.
	Prove func(ctx context.Context, runtime spec.Record) error
}

// Observe implements subject.Subject.
func (Subject) Observe(_ context.Context, record spec.Record) (differences []string) {
	settings, err := spec.Decode[spec.Bubblewrap](record)
	if err == nil {
		err = checkHost(settings)
	}
	if err != nil {
		differences = append(differences, spec.AsFailure(err).Cause)
	}
	if _, err := os.Stat(record.Outputs[outputProgram]); errors.Is(err, fs.ErrNotExist) {
		differences = append(differences, record.Outputs[outputProgram]+" is missing")
	}
	return differences
}

// Apply implements subject.Subject. The init of the proof's sandbox, like that of
// every other, fails unless each layer refuses what it is there to refuse.
func (s Subject) Apply(ctx context.Context, job *subject.Job) (spec.Result, error) {
	record := job.Record
	settings, err := spec.Decode[spec.Bubblewrap](record)
	if err == nil {
		err = checkHost(settings)
	}
	if err != nil {
		return spec.Result{}, err
	}
	// A result is given in a rollback to a runtime that has been proved.
	proved := record.Outputs[outputProgram] != ""
	if record.Result, err = install(ctx, job, settings); err != nil || proved {
		return record.Result, err
	}
	job.Progress("checking that namespaces, user IDs, seccomp and Landlock each refuse a sandbox something")
	if err := s.Prove(ctx, record); err != nil {
		return spec.Result{}, spec.Fail("prove bubblewrap with a sandbox", err,
			"Check that the program is bubblewrap's bwrap and runs on this host, and look in the host's audit log for a denial.")
	}
	return record.Result, nil
}

// Remove leaves the bundle to the collector.
func (Subject) Remove(context.Context, spec.Record) error { return nil }

func install(ctx context.Context, job *subject.Job, settings spec.Bubblewrap) (spec.Result, error) {
	if len(settings.Program) == 0 {
		for _, program := range hostPrograms {
			if _, err := os.Stat(program); err == nil {
				return spec.Result{Outputs: map[string]string{outputProgram: program}}, nil
			}
		}
		return spec.Result{}, spec.Fail("find bwrap", errors.New("it is not installed"), "Install the host's package bubblewrap, or give the program in source.")
	}
	artifact, err := subject.Artifact(settings.Program, "source")
	if err != nil {
		return spec.Result{}, err
	}
	dir := filepath.Join(layout.Runtimes, "bubblewrap-"+spec.Hash(artifact.Digest))
	result := spec.Result{Outputs: map[string]string{outputProgram: filepath.Join(dir, programFile)}, Uses: []string{dir, store.BlobPath(artifact.Digest)}}
	return result, store.Build(dir, func(staging string) (store.Known, error) {
		blob, err := job.Blob(ctx, artifact)
		if err != nil {
			return nil, err
		}
		program, err := os.ReadFile(blob)
		if err != nil {
			return nil, err
		}
		return nil, store.WriteFile(filepath.Join(staging, programFile), program, 0o755)
	})
}

// checkHost names the layers that the host lacks, where that shows without a sandbox.
func checkHost(settings spec.Bubblewrap) error {
	const step = "check the host for bubblewrap"
	holds := func(file, line string) bool {
		text, _ := os.ReadFile(file)
		return slices.Contains(strings.Split(string(text), "\n"), line)
	}
	const profiles = "/sys/kernel/security/apparmor/profiles"
	profile := settings.AppArmorProfile
	if _, err := system.LandlockVersion(); err != nil {
		return spec.Fail(step, err, "The host needs Linux 5.19 or later, with landlock in the kernel's lsm= list. Or use sandfleet_gvisor_runtime.")
	}
	switch {
	case holds("/proc/sys/user/max_user_namespaces", "0"):
		return spec.Fail(step, errors.New("user namespaces are turned off: user.max_user_namespaces is 0"),
			"Set it to 10000 or more in /etc/sysctl.d, and run `sysctl --system`.")
	case profile != "" && !holds(profiles, profile+" (enforce)") && !holds(profiles, profile+" (kill)"):
		return spec.Fail(step, fmt.Errorf("AppArmor does not enforce a profile %q", profile),
			"Load it with apparmor_parser, not in complain mode, or keep this runtime off the host with a selector.")
	case settings.SELinux != nil && !holds("/sys/fs/selinux/enforce", "1"):
		return spec.Fail(step, errors.New("SELinux is not enforcing"), "Run `setenforce 1`, or keep this runtime off the host with a selector.")
	}
	return nil
}
