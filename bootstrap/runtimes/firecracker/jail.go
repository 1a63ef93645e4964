//go:build linux

package firecracker

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/runtimes/mountns"
)

// firstUID starts a range that neither distributions, nor subordinate IDs, nor
// systemd's containers use. It is wider than the range of process IDs.
const firstUID = 0x7000_0000

const inert = unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC

// jail is the directory that becomes Firecracker's root: a small tmpfs, so that
// it works under a nodev or noexec /var and bounds what a guest that has taken
// over Firecracker can write. It is mounted in a private namespace, so nothing
// is left to unmount.
type jail struct {
	*os.File
	uid int
}

// path reaches into the jail from outside its mount namespace.
func (j jail) path(name string) string {
	return descriptorPath(j.File) + "/" + name
}

func descriptorPath(f *os.File) string { return fmt.Sprintf("/proc/self/fd/%d", f.Fd()) }

func (j jail) listen(name string) (net.Listener, error) {
	listener, err := net.Listen("unix", j.path(name))
	if err != nil {
		return nil, err
	}
	if err := os.Lchown(j.path(name), j.uid, j.uid); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return listener, nil
}

// awaitAPI waits for Firecracker's socket, and holds on to it. Once a guest has
// run, a name in the jail could have been made a link to any socket of the host.
func (j jail) awaitAPI(ctx context.Context) (*os.File, error) {
	for pause := time.Millisecond; ; pause = min(pause+pause/4, 50*time.Millisecond) {
		if conn, err := net.Dial("unix", j.path(apiSocket)); err == nil {
			_ = conn.Close()
			return os.OpenFile(j.path(apiSocket), unix.O_PATH|unix.O_NOFOLLOW, 0)
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// startJailed starts Firecracker, unconfigured.
func startJailed(d design) (*microVM, error) {
	// A process supervises one machine at a time, so its ID makes the uid unique.
	uid := firstUID + os.Getpid()
	vm := newMicroVM(d, jailerCommand(d, uid))
	err := mountns.Run(func() (err error) {
		if vm.jail, err = buildJail(d, uid); err != nil {
			return fmt.Errorf("prepare the jail: %w", err)
		}
		if d.Link != nil {
			if err := addTap(d.Netns, d.Link, uid); err != nil {
				return err
			}
		}
		return d.Start(vm.cmd)
	})
	if err != nil {
		_ = vm.jail.Close()
		return nil, err
	}
	go vm.watch()
	return vm, nil
}

func jailerCommand(d design, uid int) *exec.Cmd {
	// Leaving out --no-seccomp keeps the filter on, and cgroups are the supervisor's.
	cmd := exec.Command(filepath.Join(d.bundle, jailerFile),
		// No file can outgrow the scratch disk or a snapshot's memory.
		"--resource-limit", fmt.Sprintf("fsize=%d", max(d.Limits.DiskMiB, d.Limits.MemoryMiB)<<20),
		"--id", d.ID, "--uid", strconv.Itoa(uid), "--gid", strconv.Itoa(uid), "--exec-file", filepath.Join(d.bundle, firecrackerFile),
		"--chroot-base-dir", d.Dir, "--netns", d.Netns,
		"--", "--api-sock", apiSocket, "--level", "Error")
	cmd.Env = []string{}
	return cmd
}

// buildJail must be called in a mount namespace of the microVM's own.
func buildJail(d design, uid int) (jail, error) {
	program, err := os.Stat(filepath.Join(d.bundle, firecrackerFile))
	if err != nil {
		return jail{}, err
	}
	root := filepath.Join(d.Dir, firecrackerFile, d.ID, "root") // the jailer's choice
	if err := os.MkdirAll(root, 0o700); err != nil {
		return jail{}, err
	}
	// Besides the program, the jailer writes small files of a page each.
	const files = 256
	options := fmt.Sprintf("mode=0700,nr_inodes=%d,size=%d", files, program.Size()+files*int64(os.Getpagesize()))
	if err := unix.Mount("jail", root, "tmpfs", unix.MS_NOSUID, options); err != nil {
		return jail{}, fmt.Errorf("mount a tmpfs: %w", err)
	}
	for _, f := range slices.Concat(d.boot, d.drives) {
		if err := f.bind(root, uid); err != nil {
			return jail{}, err
		}
	}
	output, inside := filepath.Join(d.Dir, outputDir), filepath.Join(root, outputDir)
	if err := errors.Join(os.Mkdir(output, 0o711), os.Chmod(output, 0o711), os.Mkdir(inside, 0o700)); err != nil {
		return jail{}, err
	}
	if err := mountns.Bind(output, inside, inert); err != nil {
		return jail{}, err
	}
	dir, err := os.Open(root)
	return jail{File: dir, uid: uid}, err
}

func (f file) bind(root string, uid int) error {
	target := filepath.Join(root, f.name())
	if err := os.WriteFile(target, nil, 0); err != nil {
		return err
	}
	if !f.writable {
		return mountns.Bind(f.source, target, unix.MS_RDONLY|inert)
	}
	if err := mountns.Bind(f.source, target, inert); err != nil {
		return err
	}
	return os.Chown(target, uid, uid)
}
