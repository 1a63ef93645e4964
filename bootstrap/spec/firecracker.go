package spec

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"
)

// Firecracker is a release of Firecracker with the kernel that its guests boot.
type Firecracker struct {
	// Release is an archive in upstream's layout, with firecracker and the jailer.
	Release Artifacts `json:"release"`
	Kernel  Artifacts `json:"kernel"`
	Initrd  Artifacts `json:"initrd,omitempty"`
	// KernelArgs follow our own on the guest's command line.
	KernelArgs string `json:"kernel_args,omitempty"`
	// BootTimeout bounds every boot, the proof's included.
	BootTimeout time.Duration `json:"boot_timeout_ns"`
}

const (
	// FirecrackerMirror is where upstream publishes its releases.
	FirecrackerMirror = "https://github.com/firecracker-microvm/firecracker/releases/download"
	// DefaultBootTimeout is ample for a loaded host with hardware virtualisation.
	DefaultBootTimeout = 30 * time.Second
	// MaxBootTimeout is how long a supervisor waits for any runtime.
	MaxBootTimeout = 15 * time.Minute

	// maxKernelArgs leaves half of the kernel's limit to us and to Firecracker.
	maxKernelArgs = 1024
)

var firecrackerVersion = regexp.MustCompile(`^[1-9]\d*\.\d+\.\d+$`)

// ParseFirecrackerVersion reads a version, with or without the "v" of its tag.
func ParseFirecrackerVersion(text string) (string, error) {
	version := strings.TrimPrefix(strings.ToLower(strings.TrimSpace(text)), "v")
	if !firecrackerVersion.MatchString(version) {
		return "", fmt.Errorf(`%q is not a Firecracker version: write a whole one from 1.0.0 on, such as "1.16.1"`, text)
	}
	return version, nil
}

// FirecrackerURL is the address of the release's archive for an architecture.
func (r Release) FirecrackerURL(arch string) string {
	return fmt.Sprintf("%s/v%s/firecracker-v%[2]s-%s.tgz", strings.TrimRight(r.Mirror, "/"), r.Version, Machine(arch))
}

// ParseBootTimeout reads a duration of at most MaxBootTimeout.
func ParseBootTimeout(text string) (time.Duration, error) {
	timeout, err := ParseDuration(text)
	if timeout > MaxBootTimeout {
		return 0, fmt.Errorf("%s is longer than any sandbox may take to start: write at most %s", timeout, MaxBootTimeout)
	}
	return timeout, err
}

// ParseKernelArgs puts extra kernel arguments on one line, and refuses those
// that would take the boot away from our init.
func ParseKernelArgs(text string) (string, error) {
	words := strings.Fields(text)
	for _, word := range words {
		key, _, _ := strings.Cut(strings.TrimPrefix(word, `"`), "=")
		switch {
		case strings.ContainsFunc(word, func(r rune) bool { return r < '!' || r > '~' }):
			return "", fmt.Errorf("%q is not printable ASCII, which is all that a kernel's command line takes", word)
		case key == "--" || key == "init" || key == "root" || key == "rw" || key == "ip" || strings.HasPrefix(key, "sandfleet."):
			return "", fmt.Errorf("%q would change how sandfleet starts the guest: remove it", word)
		}
	}
	args := strings.Join(words, " ")
	if strings.Count(args, `"`)%2 != 0 {
		return "", errors.New("a double quote in the kernel arguments is not closed")
	}
	if len(args) > maxKernelArgs {
		return "", fmt.Errorf("the kernel arguments have %d bytes, and at most %d fit", len(args), maxKernelArgs)
	}
	return args, nil
}
