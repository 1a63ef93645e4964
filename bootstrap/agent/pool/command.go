//go:build linux

package pool

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/layout"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/store"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// link makes an agent the current one, and puts it on the PATH.
func link(agent spec.Digest) error {
	if taken(layout.Command) {
		return spec.Fail("", fmt.Errorf("%s exists and is not ours", layout.Command), "Move it out of the way.")
	}
	if err := store.Link(program(agent), layout.Agent); err != nil {
		return err
	}
	for _, command := range commands() {
		err := store.Link(layout.Agent, command)
		if errors.Is(err, unix.EROFS) {
			return spec.Fail("put the command on the PATH", fmt.Errorf("%s is read-only", filepath.Dir(command)),
				fmt.Sprintf("Make it writable, or build this link into the host: `ln -s %s %s`.", layout.Agent, command))
		} else if err != nil {
			return err
		}
	}
	return nil
}

func taken(command string) bool {
	_, err := os.Lstat(command)
	return !errors.Is(err, fs.ErrNotExist) && !store.LinksTo(layout.Agent, command)
}

// commands lists the links to the agent that this host should have. The one for
// sudo is a convenience, so a host that has no place for it goes without.
func commands() []string {
	if sudoMissesCommand() && !taken(layout.SudoCommand) && unix.Access(filepath.Dir(layout.SudoCommand), unix.W_OK) == nil {
		return []string{layout.Command, layout.SudoCommand}
	}
	return []string{layout.Command}
}

// sudoMissesCommand says whether sudo is given a PATH that lacks the command's
// directory, as on Red Hat's family. It reads sudo's files because sudo itself
// may refuse to run without a terminal, and would log every plan.
func sudoMissesCommand() bool {
	setting := regexp.MustCompile(`(?m)^[ \t]*Defaults[^#\n]*\bsecure_path[ \t]*=[ \t]*"?([^"\s,]+)`)
	for _, pattern := range layout.Sudoers {
		files, _ := filepath.Glob(pattern)
		for _, file := range files {
			text, _ := os.ReadFile(file) // a directory, or nothing that sudo could read either
			for _, match := range setting.FindAllStringSubmatch(string(text), -1) {
				if !slices.Contains(strings.Split(match[1], ":"), "/usr/local/bin") {
					return true
				}
			}
		}
	}
	return false
}

func linkDifferences(agent spec.Digest) []string {
	var differences []string
	check := func(target, path string) {
		if !store.LinksTo(target, path) {
			differences = append(differences, path+" does not lead to the agent")
		}
	}
	check(program(agent), layout.Agent)
	for _, command := range commands() {
		check(layout.Agent, command)
	}
	return differences
}

// unlink leaves a link on a read-only filesystem, where the owner has put it.
func unlink() error {
	problems := []error{store.RemoveStaged(layout.Command, layout.SudoCommand)}
	for _, command := range []string{layout.Command, layout.SudoCommand} {
		if !store.LinksTo(layout.Agent, command) {
			continue
		}
		if err := store.Remove(command); !errors.Is(err, unix.EROFS) {
			problems = append(problems, err)
		}
	}
	return errors.Join(problems...)
}
