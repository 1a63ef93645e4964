//go:build linux

package machine

import (
	"bytes"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// InitCapabilities count inside the sandbox only. They are Docker's defaults
// without raw sockets and device nodes, and the last two, which the init needs to
// set the guest up and does not pass on.
var InitCapabilities = []string{
	"CAP_AUDIT_WRITE", "CAP_CHOWN", "CAP_DAC_OVERRIDE", "CAP_FOWNER", "CAP_FSETID", "CAP_KILL",
	"CAP_NET_BIND_SERVICE", "CAP_SETFCAP", "CAP_SETGID", "CAP_SETPCAP", "CAP_SETUID", "CAP_SYS_CHROOT",
	"CAP_SYS_ADMIN", "CAP_SYS_RESOURCE",
}

// NewStream returns the two ends of a connection to an init that has it as its standard input.
func NewStream() (host, guest *os.File, err error) {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, nil, err
	}
	return os.NewFile(uintptr(ends[0]), "stream"), os.NewFile(uintptr(ends[1]), "guest"), nil
}

// A Log keeps the start of a runtime's output, which is where a failure's cause is.
type Log struct{ kept bytes.Buffer }

const maxLog = 1024

func (l *Log) Write(data []byte) (int, error) {
	l.kept.Write(data[:min(len(data), maxLog-l.kept.Len())])
	return len(data), nil
}

// Explain adds the output to the error with which a program has ended, if any.
func (l *Log) Explain(program string, err error) error {
	switch said := spec.Printable(l.kept.String()); {
	case err == nil:
		return nil
	case said == "":
		return fmt.Errorf("%s: %w", program, err)
	default:
		return fmt.Errorf("%s: %w: %s", program, err, said)
	}
}
