// Package config adds one runtime to a container engine's configuration and
// takes it out again. Every other byte of the file stays as its owner wrote
// it, comments and order included. An entry is ours when it points at our
// program, so it is still recognised after another tool has rewritten the file.
package config

import (
	"errors"
	"fmt"
)

// An Entry is one runtime in an engine's configuration.
type Entry struct {
	// Name is what users of the engine call the runtime.
	Name string
	// Program is what the engine runs: an OCI runtime, or containerd's shim.
	Program string
	// Options is the path of the shim's own configuration, for containerd.
	Options string
}

// A Format edits the configuration of one engine. Empty data stands for a
// missing file.
type Format interface {
	// Add returns data with entry as the only runtime that runs its program.
	// It returns data unchanged when that is already so.
	Add(data []byte, entry Entry) ([]byte, error)
	// Remove returns data without the runtimes that run program.
	Remove(data []byte, program string) ([]byte, error)
	// Blank reports whether data configures nothing.
	Blank(data []byte) bool
}

// Reasons to leave a file alone, other than its syntax.
var (
	ErrTaken   = errors.New("another runtime has that name")
	ErrDefault = errors.New("it is the engine's default runtime")
)

func taken(name string) error { return fmt.Errorf("cannot add %q: %w", name, ErrTaken) }

func isDefault(name string) error { return fmt.Errorf("cannot take out %q: %w", name, ErrDefault) }
