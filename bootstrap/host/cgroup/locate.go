//go:build linux

package cgroup

import (
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

// location is where a process's own cgroup is found.
type location struct {
	unified bool
	// path is the cgroup's name in the unified hierarchy.
	path string
	// dirs maps each controller to a directory, which several may share.
	dirs map[string]string
}

func (l location) distinctDirs() []string {
	return slices.Compact(slices.Sorted(maps.Values(l.dirs)))
}

func locate(unit string) (location, error) {
	memberships, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return location{}, err
	}
	mounts, err := os.ReadFile("/proc/self/mountinfo")
	if err != nil {
		return location{}, err
	}
	return resolve(unit, string(memberships), string(mounts))
}

// parseMemberships maps each controller in /proc/PID/cgroup to the process's
// cgroup. The unified hierarchy lists no controller, so its key is "".
func parseMemberships(memberships string) map[string]string {
	paths := map[string]string{}
	for line := range strings.Lines(memberships) {
		if fields := strings.SplitN(strings.TrimSpace(line), ":", 3); len(fields) == 3 {
			for controller := range strings.SplitSeq(fields[1], ",") {
				paths[controller] = fields[2]
			}
		}
	}
	return paths
}

func resolve(unit, memberships, mountinfo string) (location, error) {
	paths := parseMemberships(memberships)
	_, legacy := paths["memory"]
	l := location{unified: !legacy, path: paths[""], dirs: map[string]string{}}
	for _, controller := range Controllers {
		hierarchy := controller
		if l.unified {
			hierarchy = ""
		}
		if path.Base(paths[hierarchy]) != unit {
			return location{}, fmt.Errorf("systemd did not delegate the %s controller to %s", controller, unit)
		}
		dir, ok := mountedAt(mountinfo, hierarchy, paths[hierarchy])
		if !ok {
			return location{}, fmt.Errorf("the %s controller is not mounted", controller)
		}
		l.dirs[controller] = dir
	}
	return l, nil
}

// mountedAt allows for a mount that shows only part of a hierarchy, as in a
// container. Later mounts cover earlier ones.
func mountedAt(mountinfo, hierarchy, cgroup string) (dir string, found bool) {
	for line := range strings.Lines(mountinfo) {
		before, after, _ := strings.Cut(line, " - ")
		mount, filesystem := strings.Fields(before), strings.Fields(after)
		if len(mount) < 5 || len(filesystem) < 3 {
			continue
		}
		matches := filesystem[0] == "cgroup2"
		if hierarchy != "" {
			matches = filesystem[0] == "cgroup" && slices.Contains(strings.Split(filesystem[2], ","), hierarchy)
		}
		if rel, err := filepath.Rel(mount[3], cgroup); matches && err == nil && filepath.IsLocal(rel) {
			dir, found = filepath.Join(mount[4], rel), true
		}
	}
	return dir, found
}
