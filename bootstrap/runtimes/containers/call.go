//go:build linux

package containers

import (
	"encoding/json"
	"os"
	"slices"
	"strings"
	"time"
)

// A call is the command line that an engine gives an OCI runtime.
type call struct {
	globals []string
	// command is empty for a call such as --version.
	command string
	rest    []string
}

// spacedGlobals are the flags that engines pass with the value as a word apart.
var spacedGlobals = []string{"root", "log", "log-format", "log-level", "criu"}

func parseCall(args []string) call {
	for i := 0; i < len(args); i++ {
		if !strings.HasPrefix(args[i], "-") {
			return call{globals: args[:i], command: args[i], rest: args[i+1:]}
		}
		if slices.Contains(spacedGlobals, strings.TrimLeft(args[i], "-")) {
			i++
		}
	}
	return call{globals: args}
}

// arguments puts extra after the engine's own global flags, where it wins.
func (c call) arguments(extra ...string) []string {
	if c.command == "" {
		return c.globals
	}
	return slices.Concat(c.globals, extra, []string{c.command}, c.rest)
}

// flagValue returns the last value that args give one of the named flags.
func flagValue(args []string, names ...string) (value string) {
	for i, arg := range args {
		name, joined, hasValue := strings.Cut(strings.TrimLeft(arg, "-"), "=")
		switch {
		case !strings.HasPrefix(arg, "-") || !slices.Contains(names, name):
		case hasValue:
			value = joined
		case i+1 < len(args):
			value = args[i+1]
		}
	}
	return value
}

// logError puts a failure where containerd, and so Docker, looks for the cause.
func (c call) logError(err error) {
	file, openErr := os.OpenFile(flagValue(c.globals, "log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if openErr != nil {
		return
	}
	defer file.Close()
	_ = json.NewEncoder(file).Encode(map[string]any{"level": "error", "msg": "sandfleet: " + err.Error(), "time": time.Now()})
}
