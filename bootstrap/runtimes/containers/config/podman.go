package config

import (
	"bytes"
	"errors"
	"fmt"
)

// Podman is the Format of a drop-in file for containers.conf. Podman merges
// those itself, so the file is wholly ours.
type Podman struct{}

// Add implements Format.
func (Podman) Add(data []byte, entry Entry) ([]byte, error) {
	if len(data) > 0 && !ownDropIn(data, entry.Program) {
		return nil, errors.New("it was not written by sandfleet")
	}
	return fmt.Appendf(nil, "%s\n[engine.runtimes]\n%q = [%q]\n", notice, entry.Name, entry.Program), nil
}

// Remove implements Format.
func (Podman) Remove(data []byte, program string) ([]byte, error) {
	if ownDropIn(data, program) {
		return nil, nil
	}
	return data, nil
}

// Blank implements Format.
func (Podman) Blank(data []byte) bool { return len(data) == 0 }

// Check reads one of Podman's other files, and fails if it does not parse or
// gives a runtime the name that we want.
func (Podman) Check(data []byte, name string) error {
	root, err := parseTable(data)
	if err == nil && root.at("engine", "runtimes")[name] != nil {
		return taken(name)
	}
	return err
}

func ownDropIn(data []byte, program string) bool {
	return bytes.HasPrefix(data, []byte(notice)) || bytes.Contains(data, []byte(program))
}
