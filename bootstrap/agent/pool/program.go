//go:build linux

package pool

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/layout"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/store"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

const programName = "sandfleet"

func bundle(agent spec.Digest) string  { return filepath.Join(layout.Agents, agent.Hex()) }
func program(agent spec.Digest) string { return filepath.Join(bundle(agent), programName) }

// installSelf puts the running program into a bundle. The provider compares
// the digest with that of the agent it sent.
func installSelf() (spec.Digest, error) {
	const self = "/proc/self/exe"
	digest, err := store.DigestOfFile(self)
	if err != nil {
		return "", err
	}
	return digest, store.Build(bundle(digest), func(staging string) (store.Known, error) {
		known, target := store.Known{programName: digest}, filepath.Join(staging, programName)
		if path, ok := delivery(); ok && os.Rename(path, target) == nil {
			return known, nil
		}
		data, err := os.ReadFile(self)
		return known, errors.Join(err, os.WriteFile(target, data, 0o755))
	})
}

// delivery returns this program's file, if it is one that the provider has just
// uploaded and not an installed agent.
func delivery() (string, bool) {
	self, err := os.Executable()
	agents, _ := filepath.EvalSymlinks(layout.Agents) // as the kernel gives our own path
	return self, err == nil && filepath.Dir(self) == agents
}

// Running returns the digest of this program if it is the installed agent and
// intact, and otherwise "".
func Running() spec.Digest {
	record, _ := store.Record(spec.KindPool, "")
	agent := spec.Digest(record.Outputs[spec.OutputAgent])
	if !runs("self", agent) || len(store.Verify(bundle(agent))) > 0 {
		return ""
	}
	return agent
}

// runs says whether a process, as /proc names it, runs an installed agent.
func runs(process string, agent spec.Digest) bool {
	running, err := os.Stat("/proc/" + process + "/exe")
	installed, installedErr := os.Stat(program(agent))
	return err == nil && installedErr == nil && os.SameFile(running, installed)
}

// DiscardDelivery deletes a delivery that was not installed, and the directories
// made for it if nothing else came of the session.
func DiscardDelivery() {
	if self, ok := delivery(); ok {
		_ = os.Remove(self)
		// Unlike os.Remove, this spares a symbolic link that the owner made.
		_, _ = syscall.Rmdir(layout.Agents), syscall.Rmdir(layout.Programs)
	}
}
