package config

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
)

// Docker is the Format of daemon.json.
type Docker struct{}

// Add implements Format.
func (Docker) Add(data []byte, entry Entry) ([]byte, error) {
	data, err := removeFromDocker(data, entry.Program, entry.Name)
	if err != nil {
		return nil, err
	}
	root, runtimes, err := parseDocker(data)
	if err != nil {
		return nil, err
	}
	if present := runtimes.get(entry.Name); present != nil {
		switch program, alone := dockerProgram(present); {
		case program != entry.Program:
			return nil, taken(entry.Name)
		case alone:
			return data, nil
		}
	}
	value := fmt.Appendf(nil, `{ "path": %q }`, entry.Program)
	return root.set("runtimes", runtimes.set(entry.Name, value, 1), 0), nil
}

// Remove implements Format.
func (Docker) Remove(data []byte, program string) ([]byte, error) {
	return removeFromDocker(data, program, "")
}

// Blank implements Format.
func (Docker) Blank(data []byte) bool {
	root, _, err := parseDocker(data)
	return err == nil && len(root.members) == 0
}

// WithRuntimes returns data with a list of runtimes, if only an empty one.
// When a reloaded file has none, older Dockers keep those that they had.
func (Docker) WithRuntimes(data []byte) ([]byte, error) {
	root, runtimes, err := parseDocker(data)
	if err != nil {
		return nil, err
	}
	return root.set("runtimes", runtimes.text, 0), nil
}

func removeFromDocker(data []byte, program, keep string) ([]byte, error) {
	for {
		root, runtimes, err := parseDocker(data)
		if err != nil {
			return nil, err
		}
		i := slices.IndexFunc(runtimes.members, func(m member) bool {
			runs, _ := dockerProgram(runtimes.get(m.key))
			return runs == program && (keep == "" || m.key != keep)
		})
		if i < 0 {
			return data, nil
		}
		name := runtimes.members[i].key
		var fallback string
		if json.Unmarshal(root.get("default-runtime"), &fallback) == nil && fallback == name {
			return nil, isDefault(name)
		}
		if len(runtimes.members) == 1 {
			return root.without("runtimes"), nil
		}
		data = root.set("runtimes", runtimes.without(name), 0)
	}
}

func parseDocker(data []byte) (root, runtimes object, err error) {
	if len(bytes.TrimSpace(data)) == 0 {
		data = []byte("{}\n")
	}
	if root, err = parseObject(data); err != nil {
		return root, runtimes, err
	}
	text := root.get("runtimes")
	if text == nil || string(text) == "null" {
		text = []byte("{}")
	}
	if runtimes, err = parseObject(text); err != nil {
		err = fmt.Errorf("runtimes: %w", err)
	}
	return root, runtimes, err
}

// dockerProgram returns what a runtime runs, and whether that is all it says.
func dockerProgram(runtime []byte) (program string, alone bool) {
	var settings map[string]any
	if json.Unmarshal(runtime, &settings) != nil {
		return "", false
	}
	program, _ = settings["path"].(string)
	return program, len(settings) == 1
}
