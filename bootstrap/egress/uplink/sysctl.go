//go:build linux

package uplink

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// sysctls are one address family's settings for each interface.
type sysctls struct{ family int }

func (s sysctls) path(link, name string) string {
	if s.family == unix.AF_INET {
		return filepath.Join("/proc/sys/net/ipv4/conf", link, name)
	}
	return filepath.Join("/proc/sys/net/ipv6/conf", link, name)
}

func (s sysctls) is(link, name, value string) bool {
	data, err := os.ReadFile(s.path(link, name))
	return err == nil && strings.TrimSpace(string(data)) == value
}

func (s sysctls) forwards(link string) bool { return s.is(link, "forwarding", "1") }

func (s sysctls) set(link, name, value string) error {
	return os.WriteFile(s.path(link, name), []byte(value), 0o644)
}

// setForwarding changes one switch and nothing else. IPv6 has only "all", and
// setting that makes every interface act as a router's: it ignores router
// advertisements and forgets the routes that it learnt from them, unless its
// accept_ra is 2. So accept_ra is 2 for the moment, and each interface's own
// setting, which decides only how it acts, is put back.
func (s sysctls) setForwarding(link, value string) error {
	if s.family == unix.AF_INET {
		return s.set(link, "forwarding", value)
	}
	entries, err := os.ReadDir(s.path("", ""))
	if err != nil {
		return err
	}
	var restore [][3]string
	for _, entry := range entries {
		name := entry.Name()
		if name == "all" {
			continue
		}
		if s.forwards(name) {
			restore = append(restore, [3]string{name, "forwarding", "1"})
			continue
		}
		restore = append(restore, [3]string{name, "forwarding", "0"})
		if s.is(name, "accept_ra", "1") && s.set(name, "accept_ra", "2") == nil {
			restore = append(restore, [3]string{name, "accept_ra", "1"})
		}
	}
	err = s.set("all", "forwarding", value)
	for _, r := range restore {
		if failure := s.set(r[0], r[1], r[2]); !errors.Is(failure, fs.ErrNotExist) {
			err = errors.Join(err, failure)
		}
	}
	return err
}
