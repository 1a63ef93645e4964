//go:build linux

// Package mountns gives a runtime's processes mounts of their own. Those end
// with the processes, so the host never sees them and a crash leaves none.
package mountns

import (
	"fmt"
	"os"
	"runtime"

	"golang.org/x/sys/unix"
)

// Run calls f on a thread that has a new mount namespace, which the processes
// that f starts inherit. The thread ends with f, so f may change its other
// namespaces too.
func Run(f func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() == os.Getpid() {
			// The main thread never ends, and /proc/self shows its namespaces.
			// Holding it here makes the next try land on another.
			defer runtime.UnlockOSThread()
			done <- Run(f)
			return
		}
		err := unshare()
		if err == nil {
			err = f()
		}
		done <- err
	}()
	return <-done
}

func unshare() error {
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		return fmt.Errorf("create a mount namespace: %w", err)
	}
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""); err != nil {
		return fmt.Errorf("stop mounts from propagating: %w", err)
	}
	return nil
}

// Bind shows source at target, with exactly the given flags, such as MS_RDONLY.
func Bind(source, target string, flags uintptr) error {
	err := unix.Mount(source, target, "", unix.MS_BIND, "")
	if err == nil {
		err = unix.Mount("", target, "", unix.MS_BIND|unix.MS_REMOUNT|flags, "")
	}
	if err != nil {
		return fmt.Errorf("bind %s: %w", source, err)
	}
	return nil
}
