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
	"runtime"
	"slices"

	sdk "github.com/firecracker-microvm/firecracker-go-sdk"
	"golang.org/x/sys/unix"
)

// firstUID starts a range that neither distributions, nor subordinate IDs, nor
// systemd's containers use. It is wider than the range of process IDs.
const firstUID = 0x7000_0000

// jail is the directory that becomes Firecracker's root: a small tmpfs, so that
// it works under a nodev or noexec /var and bounds what a broken-out guest can
// write. It is mounted in a private namespace, so nothing is left to unmount.
type jail struct {
	*os.File
	uid int
}

// path reaches into the jail from outside its mount namespace.
func (j jail) path(name string) string {
	return fmt.Sprintf("/proc/self/fd/%d/%s", j.Fd(), name)
}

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

// startJailed starts Firecracker, unconfigured.
func startJailed(p plan) (*microVM, error) {
	// A process supervises one machine at a time, so its ID makes the uid unique.
	uid := firstUID + os.Getpid()
	vm := newMicroVM(jailerCommand(p, uid))
	if err := onSpareThread(func() error { return vm.startOnThread(p, uid) }); err != nil {
		_ = vm.jail.Close()
		return nil, err
	}
	go vm.watch()
	return vm, nil
}

// onSpareThread runs f on a thread that ends with it, so f may change the
// thread's namespaces.
func onSpareThread(f func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() == os.Getpid() {
			// The main thread never ends, and /proc/self speaks for it.
			defer runtime.UnlockOSThread()
			done <- onSpareThread(f)
			return
		}
		done <- f()
	}()
	return <-done
}

func (vm *microVM) startOnThread(p plan, uid int) (err error) {
	if vm.jail, err = buildJail(p, uid); err != nil {
		return fmt.Errorf("prepare the jail: %w", err)
	}
	if p.Link != nil {
		if err := addTap(p.Netns, p.Link, uid); err != nil {
			return err
		}
	}
	return p.Start(vm.cmd)
}

func jailerCommand(p plan, uid int) *exec.Cmd {
	// Leaving out --no-seccomp keeps the filter on. A NUMA node that does not
	// exist keeps the SDK from asking the jailer for cgroups, which are the
	// supervisor's.
	cmd := sdk.NewJailerCommandBuilder().
		WithBin(filepath.Join(p.bundle, jailerFile)).
		WithExecFile(filepath.Join(p.bundle, firecrackerFile)).
		WithID(p.ID).WithUID(uid).WithGID(uid).WithNumaNode(-1).
		WithChrootBaseDir(p.Dir).
		WithNetNS(p.Netns).
		WithFirecrackerArgs("--api-sock", apiSocket, "--level", "Error").
		Build(context.Background())
	// The scratch disk cannot grow. The SDK predates this flag.
	cmd.Args = slices.Insert(cmd.Args, 1, "--resource-limit", fmt.Sprintf("fsize=%d", p.Limits.DiskMiB<<20))
	cmd.Env = []string{}
	return cmd
}

// buildJail moves the calling thread to a new mount namespace.
func buildJail(p plan, uid int) (jail, error) {
	program, err := os.Stat(filepath.Join(p.bundle, firecrackerFile))
	if err != nil {
		return jail{}, err
	}
	root := filepath.Join(p.Dir, firecrackerFile, p.ID, "root") // the jailer's choice
	if err := os.MkdirAll(root, 0o700); err != nil {
		return jail{}, err
	}
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		return jail{}, fmt.Errorf("create a mount namespace: %w", err)
	}
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""); err != nil {
		return jail{}, fmt.Errorf("stop mounts from propagating: %w", err)
	}
	// Besides the program, the jailer writes small files of a page each.
	const files = 256
	options := fmt.Sprintf("mode=0700,nr_inodes=%d,size=%d", files, program.Size()+files*int64(os.Getpagesize()))
	if err := unix.Mount("jail", root, "tmpfs", unix.MS_NOSUID, options); err != nil {
		return jail{}, fmt.Errorf("mount a tmpfs: %w", err)
	}
	for _, f := range slices.Concat(p.boot, p.drives) {
		if err := f.bind(root, uid); err != nil {
			return jail{}, fmt.Errorf("bind %s: %w", f.source, err)
		}
	}
	dir, err := os.Open(root)
	return jail{File: dir, uid: uid}, err
}

func (f file) bind(root string, uid int) error {
	target := filepath.Join(root, f.name())
	if err := os.WriteFile(target, nil, 0); err != nil {
		return err
	}
	if err := unix.Mount(f.source, target, "", unix.MS_BIND, ""); err != nil {
		return err
	}
	if f.writable {
		return os.Chown(target, uid, uid)
	}
	return unix.Mount("", target, "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_RDONLY|unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, "")
}
