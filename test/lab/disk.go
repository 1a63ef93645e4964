//go:build linux

package lab

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

func (h *Host) root() string   { return filepath.Join(h.dir, "root") }
func (h *Host) upper() string  { return filepath.Join(h.dir, "upper") }
func (h *Host) varLib() string { return filepath.Join(h.dir, "lib") }

func (h *Host) createDisk() error {
	lowers, err := layerDirs(h.layers)
	if err != nil {
		return err
	}
	h.lowers = append([]string{current.skeleton}, lowers...)
	work := filepath.Join(h.dir, "work")
	for _, dir := range []string{h.root(), h.upper(), h.varLib(), work} {
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return err
		}
	}
	options := fmt.Sprintf("lowerdir=%s,upperdir=%s,workdir=%s", strings.Join(h.lowers, ":"), h.upper(), work)
	if !h.durable {
		options += ",volatile"
	}
	if err := mount("overlay", h.root(), "overlay", 0, options); err != nil {
		return err
	}
	if err := errors.Join(h.mountVarLib(), h.personalize()); err != nil {
		return err
	}
	for _, edit := range h.edits {
		if err := edit(h.root()); err != nil {
			return err
		}
	}
	return nil
}

// mountVarLib takes /var/lib off the overlay, since container engines cannot
// stack theirs on it. The package manager's large databases are left out.
func (h *Host) mountVarLib() error {
	if h.diskMiB > 0 {
		if err := mount("tmpfs", h.varLib(), "tmpfs", 0, fmt.Sprintf("size=%dm,mode=755", h.diskMiB)); err != nil {
			return err
		}
	}
	target := filepath.Join(h.root(), "var/lib")
	entries, err := os.ReadDir(target)
	if err != nil {
		return err
	}
	args := []string{"--archive", "--target-directory", h.varLib()}
	for _, entry := range entries {
		if name := entry.Name(); name != "apt" && name != "dpkg" {
			args = append(args, filepath.Join(target, name))
		}
	}
	if err := quietly(exec.Command("cp", args...)); err != nil {
		return err
	}
	return mount(h.varLib(), target, "", unix.MS_BIND, "")
}

// personalize writes what differs from host to host.
func (h *Host) personalize() error {
	key, err := newKey(filepath.Join(h.root(), "etc/ssh/ssh_host_ed25519_key"))
	if err != nil {
		return err
	}
	h.HostKey = key.Public
	if h.networkd {
		config := fmt.Sprintf("[Match]\nName=eth0\n\n[Network]\nAddress=%s/24\nAddress=%s/64\nGateway=%s\nGateway=%s\n", h.Address, h.Address6, Gateway, Gateway6)
		if err := writeFile(filepath.Join(h.root(), "etc/systemd/network/eth0.network"), config, 0o644); err != nil {
			return err
		}
	}
	id := make([]byte, 16)
	_, _ = rand.Read(id)
	return errors.Join(
		writeFile(filepath.Join(h.root(), "etc/hostname"), h.Name+"\n", 0o644),
		writeFile(filepath.Join(h.root(), "etc/machine-id"), fmt.Sprintf("%x\n", id), 0o444),
		writeFile(filepath.Join(h.root(), "etc/hosts"), "127.0.0.1 localhost\n::1 localhost\n127.0.1.1 "+h.Name+"\n", 0o644),
		writeFile(filepath.Join(h.dir, "known_hosts"), h.KnownHosts(), 0o644),
		authorize(filepath.Join(h.root(), "root"), 0),
		addUser(h.root(), Login, h.groups),
	)
}

func (h *Host) removeDisk() error {
	// Either may not be mounted. Were one still, RemoveAll would report it.
	_ = unix.Unmount(h.root(), unix.MNT_DETACH)
	_ = unix.Unmount(h.varLib(), unix.MNT_DETACH)
	return os.RemoveAll(h.dir)
}

// writeFile replaces whatever is at path, and never follows a link there.
func writeFile(path, content string, mode fs.FileMode) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := os.WriteFile(path, []byte(content), mode); err != nil {
		return err
	}
	return os.Chmod(path, mode)
}
