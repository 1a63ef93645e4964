//go:build linux

// Package guest is the init: process 1 of every sandbox, and of an image that
// boots without sandfleet.
//
// Under gVisor it starts as "init serve" on a ready system, with the host's
// connection as descriptor 3. On a real kernel it first brings the system up,
// as the kernel command line says. Then it either connects to the host over
// vsock and serves it in the same way, or runs the image's entrypoint.
package guest

import (
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/guest/system"
)

// hostDescriptor is the host's connection under gVisor.
const hostDescriptor = 3

// Main runs the init with the given arguments and returns its exit code. On a
// real kernel it does not return.
func Main(args []string) int {
	var err error
	switch {
	case os.Getpid() != 1:
		err = runTool(args)
	case len(args) == 1 && args[0] == "serve" && isSocket(hostDescriptor):
		err = serveGVisor()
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

func serveGVisor() error {
	// runsc covers an empty /tmp with a tmpfs that the disk limit does not
	// reach. Without one there is nothing to unmount.
	_ = unix.Unmount("/tmp", unix.MNT_DETACH)
	host, err := adopt(hostDescriptor)
	if err != nil {
		return err
	}
	return serve(host, gVisor)
}

func runKernel() error {
	options, err := system.Boot()
	if err != nil {
		return err
	}
	if options.Port == 0 {
		return runStandalone(options)
	}
	fd, err := unix.Socket(unix.AF_VSOCK, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("the kernel has no vsock support (CONFIG_VIRTIO_VSOCKETS): %w", err)
	}
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		err = unix.Connect(fd, &unix.SockaddrVM{CID: unix.VMADDR_CID_HOST, Port: options.Port})
	}
	if err != nil {
		return fmt.Errorf("connect to the host over vsock (CONFIG_VIRTIO_VSOCKETS): %w", err)
	}
	host, err := adopt(fd)
	if err != nil {
		return err
	}
	return serve(host, linux)
}

// adopt hands a socket to Go's poller and keeps it from the workload.
func adopt(fd int) (io.ReadWriteCloser, error) {
	unix.CloseOnExec(fd)
	if err := unix.SetNonblock(fd, true); err != nil {
		return nil, fmt.Errorf("prepare the host's connection: %w", err)
	}
	return os.NewFile(uintptr(fd), "host"), nil
}
