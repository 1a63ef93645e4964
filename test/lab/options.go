//go:build linux

package lab

import (
	"io/fs"
	"os"
	"path/filepath"
)

// An Option changes what [NewHost] builds.
type Option interface{ apply(*settings) }

type settings struct {
	layers    []Layer
	memoryMiB int
	cpus      float64
	diskMiB   int
	groups    []string
	networkd  bool
	edits     []func(root string) error
}

type option func(*settings)

func (o option) apply(s *settings) { o(s) }
func (l Layer) apply(s *settings)  { s.layers = append(s.layers, l) }

// Memory limits the host's memory through its cgroup.
func Memory(mib int) Option { return option(func(s *settings) { s.memoryMiB = mib }) }

// CPUs limits the host's CPU time through its cgroup.
func CPUs(count float64) Option { return option(func(s *settings) { s.cpus = count }) }

// Disk makes /var/lib a tmpfs of this size, which survives reboots. Otherwise it
// is a directory on this machine's disk.
func Disk(mib int) Option { return option(func(s *settings) { s.diskMiB = mib }) }

// BeforeBoot lets edit change the host's files, which are beneath root.
func BeforeBoot(edit func(root string) error) Option {
	return option(func(s *settings) { s.edits = append(s.edits, edit) })
}

// File lays a file, owned by root, before the host boots.
func File(path, content string, mode fs.FileMode) Option {
	return BeforeBoot(func(root string) error { return writeFile(filepath.Join(root, path), content, mode) })
}

// User adds a login that accepts [ClientKey] and has no sudo. Groups that do
// not exist yet are created.
func User(name string, groups ...string) Option {
	return BeforeBoot(func(root string) error { return addUser(root, name, groups) })
}

// Groups puts [Login] in groups, which are created if need be.
func Groups(groups ...string) Option {
	return option(func(s *settings) { s.groups = append(s.groups, groups...) })
}

// Enable starts a unit, such as docker.service, at every boot.
func Enable(unit string) Option {
	return BeforeBoot(func(root string) error {
		return os.Symlink("/lib/systemd/system/"+unit, filepath.Join(root, "etc/systemd/system/multi-user.target.wants", unit))
	})
}

// Networkd has systemd-networkd configure the host's link, with the addresses
// and routes that it has anyway.
func Networkd() Option {
	return option(func(s *settings) {
		s.networkd = true
		Enable("systemd-networkd.service").apply(s)
	})
}

// Resolved sends the host's lookups through systemd-resolved's stub. It needs
// [Tools] or [Debian13Tools].
func Resolved() Option {
	return option(func(s *settings) {
		Enable("systemd-resolved.service").apply(s)
		File("/etc/systemd/resolved.conf.d/lab.conf", "[Resolve]\nDNS="+Resolver+"\nFallbackDNS=\n", 0o644).apply(s)
		link("/etc/resolv.conf", "../run/systemd/resolve/stub-resolv.conf").apply(s)
	})
}

// SudoRS makes sudo-rs the host's sudo, as on Ubuntu since 25.10. It needs
// [Debian13Tools].
func SudoRS() Option { return link("/usr/bin/sudo", "sudo-rs") }

// link replaces the file at path with a symbolic link.
func link(path, target string) Option {
	return BeforeBoot(func(root string) error {
		if err := os.Remove(filepath.Join(root, path)); err != nil {
			return err
		}
		return os.Symlink(target, filepath.Join(root, path))
	})
}
