//go:build linux

package lab

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"
)

// A snapshot maps each thing on a host ("file /etc/hosts", "link eth0") to a
// description of its state.
type snapshot map[string]string

// onDemand matches the units that systemd starts and stops by itself. Those for
// mounts lag behind the mounts, which are compared directly.
var onDemand = regexp.MustCompile(`^(systemd-|dbus\.|run-credentials-)|\.mount$`)

// Leftovers lists how the host differs from when it was fresh, in files, units,
// processes, mounts, cgroups, links, routes, nftables rules and network sysctls.
// Lines that contain one of the ignored strings are left out.
func (h *Host) Leftovers(t T, ignored ...string) []string {
	t.Helper()
	now, err := h.snapshot()
	must(t, err)
	all := maps.Clone(h.fresh)
	maps.Copy(all, now)
	var lines []string
	for _, thing := range slices.Sorted(maps.Keys(all)) {
		line := h.difference(thing, now)
		if line != "" && !slices.ContainsFunc(ignored, func(part string) bool { return strings.Contains(line, part) }) {
			lines = append(lines, line)
		}
	}
	return lines
}

// AssertClean fails the test if the host has leftovers. Processes that are on
// their way out get some time.
func (h *Host) AssertClean(t T, ignored ...string) {
	t.Helper()
	err := poll(15*time.Second, func() error {
		if lines := h.Leftovers(t, ignored...); len(lines) > 0 {
			return errors.New("\n\t" + strings.Join(lines, "\n\t"))
		}
		return nil
	})
	if err != nil {
		t.Errorf("%s is not as it was, %v", h.Name, err)
	}
}

// MarkFresh makes the host's present state the one that Leftovers compares with.
func (h *Host) MarkFresh(t T) {
	t.Helper()
	var err error
	h.fresh, err = h.snapshot()
	must(t, err)
}

func (h *Host) difference(thing string, now snapshot) string {
	before, existed := h.fresh[thing]
	after, exists := now[thing]
	kind, name, _ := strings.Cut(thing, " ")
	if kind == "file" && !existed {
		// The overlay holds a copy of every file that was written, even back to what it was.
		before, existed = h.originalFile(name)
	}
	switch {
	case kind == "cgroup" && h.systemdsOwn(filepath.Base(name)):
		return ""
	case exists && !existed:
		return strings.TrimSpace("new " + thing + " " + after)
	case existed && !exists && !slices.Contains([]string{"process", "cgroup"}, kind):
		return "missing " + thing
	case existed && exists && before != after:
		return fmt.Sprintf("changed %s from %q to %q", thing, before, after)
	}
	return ""
}

// systemdsOwn reports whether a cgroup belongs to a unit of the fresh host.
// systemd copies those into a v1 hierarchy when any unit first needs it.
func (h *Host) systemdsOwn(cgroup string) bool {
	_, ok := h.fresh["unit "+cgroup]
	return ok
}

func (h *Host) snapshot() (snapshot, error) {
	if h.running == nil {
		return nil, fmt.Errorf("%s is not running", h.Name)
	}
	s := snapshot{}
	h.snapshotFiles(s)
	delete(s, "file /run/systemd/transient") // systemd makes it on first use; what is in it counts
	h.snapshotCgroups(s)
	return s, errors.Join(h.snapshotUnits(s), h.snapshotMounts(s), h.InNetwork(s.addNetwork))
}

func (h *Host) snapshotUnits(s snapshot) error {
	out, err := h.Command("systemctl", "list-units", "--plain", "--no-legend", "--full", "--type=service,socket,scope,slice,mount,timer,path").Output()
	if err != nil {
		return fmt.Errorf("list units: %w", err)
	}
	for line := range strings.Lines(string(out)) {
		if fields := strings.Fields(line); len(fields) > 2 && !onDemand.MatchString(fields[0]) {
			s["unit "+fields[0]] = fields[2]
		}
	}
	return nil
}

func (h *Host) snapshotMounts(s snapshot) error {
	lines, err := readLines(filepath.Join("/proc", h.running.pid(), "mountinfo"))
	for _, line := range lines {
		if point := strings.Fields(line)[4]; !strings.HasPrefix(point, "/run/credentials/") {
			s["mount "+point] = ""
		}
	}
	return err
}

// snapshotCgroups records processes too, since the cgroups list them.
func (h *Host) snapshotCgroups(s snapshot) {
	for _, top := range h.running.cgroups {
		for _, dir := range cgroupTree(top) {
			if onDemand.MatchString(filepath.Base(dir)) {
				continue
			}
			s["cgroup "+strings.TrimPrefix(dir, top)] = ""
			pids, _ := readLines(filepath.Join(dir, "cgroup.procs"))
			for _, pid := range pids {
				if name := processName(pid); name != "" {
					s["process "+name] = ""
				}
			}
		}
	}
}

// processName is empty for a process that has ended, or that is the system's.
func processName(pid string) string {
	data, _ := os.ReadFile(filepath.Join("/proc", pid, "cmdline"))
	name := strings.TrimSpace(strings.ReplaceAll(string(data), "\x00", " "))
	if strings.Contains(name, "[listener]") || strings.Contains(name, "/lib/systemd/") || strings.Contains(name, "dbus-daemon") {
		return ""
	}
	return name
}
