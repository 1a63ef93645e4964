//go:build linux

package guest

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
)

const imageConfigPath = "/.sandfleet/image.json"

// imageConfig reads what spec.ImageConfig writes. The init does not import
// spec, because a change to the init's bytes rebuilds every image.
type imageConfig struct {
	Entrypoint []string `json:"entrypoint"`
	Cmd        []string `json:"cmd"`
	Env        []string `json:"env"`
	User       string   `json:"user"`
	WorkingDir string   `json:"working_dir"`
	Volumes    []string `json:"volumes"`
}

func readImageConfig() (imageConfig, error) {
	var config imageConfig
	data, err := os.ReadFile(imageConfigPath)
	if err == nil {
		err = json.Unmarshal(data, &config)
	}
	if err != nil {
		return config, fmt.Errorf("read the image's configuration: %w", err)
	}
	return config, nil
}

func defaultEnv(hostname string) []string {
	return []string{"PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "HOSTNAME=" + hostname}
}

// mergeEnv lets a later NAME=value replace an earlier one.
func mergeEnv(layers ...[]string) []string {
	var merged []string
	position := map[string]int{}
	for _, entry := range slices.Concat(layers...) {
		name, _, _ := strings.Cut(entry, "=")
		if i, seen := position[name]; seen {
			merged[i] = entry
			continue
		}
		position[name] = len(merged)
		merged = append(merged, entry)
	}
	return merged
}

func getenv(env []string, name string) string {
	for _, entry := range slices.Backward(env) {
		if value, found := strings.CutPrefix(entry, name+"="); found {
			return value
		}
	}
	return ""
}
