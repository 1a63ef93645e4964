//go:build linux

// Package guest is the init: process 1 of every sandbox, and of an image that
// boots without sandfleet.
//
// A runtime that provides a ready system starts it as "init serve", with the
// host's connection as standard input. Started by a kernel, it first brings the
// system up, as the kernel command line says. Then it either connects to the host over
// vsock and serves it in the same way, or runs the image's entrypoint.
package guest

import (
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/guest/system"
)

const (
	// oldHostDescriptor is where a host of version 1 passes its connection. The
	// init answers there, so that Setup can name the mismatch.
	oldHostDescriptor = 3
	redialInterval    = 5 * time.Millisecond
)

// Main runs the init with the given arguments and returns its exit code. On a
// real kernel it does not return.
func Main(args []string) int {
	var err error
	switch {
	case os.Getpid() != 1:
		err = runTool(args)
	case len(args) == 1 && args[0] == "serve" && (isSocket(unix.Stdin) || isSocket(oldHostDescriptor)):
		err = serveStdin()
	default:
		if err = runKernel(); err != nil {
			report("%v", err)
		}
		err = system.Halt()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return 0
}

// report writes a line to the console.
func report(format string, args ...any) {
	fmt.Fprintf(os.Stderr, "sandfleet-init: "+format+"\n", args...)
}

func isSocket(fd int) bool {
	var stat unix.Stat_t
	return unix.Fstat(fd, &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFSOCK
}

func serveStdin() error {
	// The init mostly waits, and waking a second thread takes system calls that are slow under gVisor.
	runtime.GOMAXPROCS(1)
	fd := unix.Stdin
	if !isSocket(fd) {
		fd = oldHostDescriptor
	}
	// Go's poller may have descriptor 0 already, for os.Stdin, and takes none twice.
	fd, err := unix.Dup(fd)
	if err != nil {
		return fmt.Errorf("prepare the host's connection: %w", err)
	}
	host, err := adopt(fd)
	if err != nil {
		return err
	}
	return newServer().serve(host, nil)
}

func runKernel() error {
	options, err := system.Boot()
	if err != nil {
		return err
	}
	if options.Port == 0 {
		return runStandalone(options)
	}
	host, err := dialHost(options.Port)
	if err != nil {
		return err
	}
	// A snapshot resets every vsock connection. The host listens again when it is
	// ready to resume the guest, and kills a guest that it does not want.
	return newServer().serve(host, func() io.ReadWriteCloser {
		for ; ; time.Sleep(redialInterval) {
			if host, err := dialHost(options.Port); err == nil {
				return host
			}
		}
	})
}

func dialHost(port uint32) (io.ReadWriteCloser, error) {
	fd, err := unix.Socket(unix.AF_VSOCK, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("the kernel has no vsock support (CONFIG_VIRTIO_VSOCKETS): %w", err)
	}
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		err = unix.Connect(fd, &unix.SockaddrVM{CID: unix.VMADDR_CID_HOST, Port: port})
	}
	if err != nil {
		_ = unix.Close(fd)
		return nil, fmt.Errorf("connect to the host over vsock (CONFIG_VIRTIO_VSOCKETS): %w", err)
	}
	return adopt(fd)
}

// adopt hands a socket to Go's poller and keeps it from the workload.
func adopt(fd int) (io.ReadWriteCloser, error) {
	unix.CloseOnExec(fd)
	if err := unix.SetNonblock(fd, true); err != nil {
		return nil, fmt.Errorf("prepare the host's connection: %w", err)
	}
	return os.NewFile(uintptr(fd), "host"), nil
}
