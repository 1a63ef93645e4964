//go:build linux

// Package netns makes and enters network namespaces.
package netns

import (
	"errors"
	"fmt"
	"os"
	"runtime"

	"golang.org/x/sys/unix"
)

const threadNamespace = "/proc/thread-self/ns/net"

// Create makes a network namespace and pins it at path.
func Create(path string) error {
	if err := os.WriteFile(path, nil, 0o444); err != nil {
		return err
	}
	return onBorrowedThread(func() error {
		if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
			return fmt.Errorf("create a network namespace: %w", err)
		}
		if err := unix.Mount(threadNamespace, path, "", unix.MS_BIND, ""); err != nil {
			return fmt.Errorf("pin a network namespace at %s: %w", path, err)
		}
		return nil
	})
}

// New makes a network namespace that lasts as long as the returned file or a
// process inside it. setUp runs in the new namespace.
func New(setUp func() error) (namespace *os.File, err error) {
	err = onBorrowedThread(func() error {
		if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
			return fmt.Errorf("create a network namespace: %w", err)
		}
		if err := setUp(); err != nil {
			return err
		}
		namespace, err = os.Open(threadNamespace)
		return err
	})
	return namespace, err
}

// Path names an open namespace in a way that other processes can use too.
func Path(namespace *os.File) string {
	return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), namespace.Fd())
}

// Delete undoes Create, however far that got.
func Delete(path string) error {
	err := unix.Unmount(path, unix.MNT_DETACH)
	if err != nil && !errors.Is(err, unix.EINVAL) && !errors.Is(err, unix.ENOENT) {
		return fmt.Errorf("unmount %s: %w", path, err)
	}
	return os.RemoveAll(path)
}

// Enter runs f in the network namespace at path. Sockets that f opens stay in
// that namespace; goroutines that it starts are not in it.
func Enter(path string, f func() error) error {
	ns, err := os.Open(path)
	if err != nil {
		return err
	}
	defer ns.Close()
	return onBorrowedThread(func() error {
		if err := unix.Setns(int(ns.Fd()), unix.CLONE_NEWNET); err != nil {
			return fmt.Errorf("enter the network namespace %s: %w", path, err)
		}
		return f()
	})
}

// onBorrowedThread lets f change its thread's network namespace. The thread is
// put back rather than ended, because it may be the main one, or the parent of
// a child that has asked to die with it.
func onBorrowedThread(f func() error) error {
	done := make(chan error, 1)
	go func() {
		runtime.LockOSThread()
		home, err := os.Open(threadNamespace)
		if err != nil {
			runtime.UnlockOSThread()
			done <- err
			return
		}
		defer home.Close()
		err = f()
		if unix.Setns(int(home.Fd()), unix.CLONE_NEWNET) == nil {
			runtime.UnlockOSThread()
		}
		done <- err
	}()
	return <-done
}

// Exists says whether path is a network namespace.
func Exists(path string) bool {
	var stat unix.Statfs_t
	return unix.Statfs(path, &stat) == nil && stat.Type == unix.NSFS_MAGIC
}
