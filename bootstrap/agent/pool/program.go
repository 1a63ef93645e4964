//go:build linux

package pool

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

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

// delivery returns the file that this program was delivered as, if it was.
func delivery() (string, bool) {
	self, err := os.Executable()
	return self, err == nil && filepath.Dir(self) == layout.Agents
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
		for _, path := range []string{self, layout.Agents, layout.Programs} {
			_ = os.Remove(path)
		}
	}
}

func link(agent spec.Digest) error {
	if _, err := os.Lstat(layout.Command); !errors.Is(err, fs.ErrNotExist) && !store.LinksTo(layout.Agent, layout.Command) {
		return spec.Fail("", fmt.Errorf("%s exists and is not ours", layout.Command), "Move it out of the way.")
	}
	return errors.Join(store.Link(program(agent), layout.Agent), store.Link(layout.Agent, layout.Command))
}

func linkDifferences(agent spec.Digest) []string {
	var differences []string
	for _, l := range [][2]string{{program(agent), layout.Agent}, {layout.Agent, layout.Command}} {
		if !store.LinksTo(l[0], l[1]) {
			differences = append(differences, l[1]+" does not lead to the agent")
		}
	}
	return differences
}

func unlink() error {
	if !store.LinksTo(layout.Agent, layout.Command) {
		return nil
	}
	return store.Remove(layout.Command)
}
