//go:build linux

package gvisor

import (
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/layout"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/runtimes/machine"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/runtimes/mountns"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// privateMounts are what runsc needs on a hardened host. They exist in runsc's
// own mount namespace only, so the host stays as its owner hardened it.
type privateMounts struct {
	// noexec lists directories whose files gVisor maps as executable, and whose
	// filesystem forbids that: the image's, and the writable layer's.
	noexec []string
	// closedBundle is a release that nobody, as whom runsc starts its helper
	// programs, cannot reach. It is shown again at openBundle.
	closedBundle string
}

func openBundle() string { return filepath.Join(layout.Run, "gvisor") }

// mountsFor also returns the path at which to start runsc, with those mounts.
func mountsFor(config machine.Config) (m privateMounts, program string) {
	for _, dir := range []string{config.ImageDir, config.Dir} {
		var stat unix.Statfs_t
		if unix.Statfs(dir, &stat) == nil && stat.Flags&unix.ST_NOEXEC != 0 {
			m.noexec = append(m.noexec, dir)
		}
	}
	bundle := config.Runtime.Outputs[outputDir]
	if layout.ClosedToOthers(bundle) != "" {
		m.closedBundle, bundle = bundle, openBundle()
	}
	return m, filepath.Join(bundle, runsc)
}

// around calls f with the mounts in place. Most hosts need none, and are spared
// the cost of a namespace.
func (m privateMounts) around(f func() error) error {
	if len(m.noexec) == 0 && m.closedBundle == "" {
		return f()
	}
	return mountns.Run(func() error {
		for _, dir := range m.noexec {
			if err := mountns.Bind(dir, dir, unix.MS_NOSUID|unix.MS_NODEV); err != nil {
				return spec.Fail("", fmt.Errorf("%s is mounted noexec, and gVisor maps programs from it: %w", layout.Data, err),
					"Mount a filesystem without noexec there.")
			}
		}
		if m.closedBundle != "" {
			if err := os.MkdirAll(openBundle(), 0o755); err != nil {
				return err
			}
			if err := mountns.Bind(m.closedBundle, openBundle(), unix.MS_RDONLY|unix.MS_NOSUID|unix.MS_NODEV); err != nil {
				return err
			}
		}
		return f()
	})
}
