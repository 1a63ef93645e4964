//go:build linux

package lab

import (
	"crypto/sha512"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/sandfleet/terraform-provider-sandfleet/test/cache"
)

// GVisorSource is a commit of gVisor's Go branch that builds with the go command
// alone. Upstream does not support such builds: this one is for the lab only.
const GVisorSource = "v0.0.0-20260224225140-573d5e7127a8"

// The files of the lab's gVisor, by the names that upstream gives them.
const (
	Runsc       = "runsc"
	Shim        = "containerd-shim-runsc-v1"
	GVisorBzip2 = "gvisor.tar.bz2"
	GVisorZstd  = "gvisor.tar.zstd" // much the fastest to unpack
)

// packGVisor lays the programs out as upstream's archives do. This runsc has no
// sidecars, so gvisor-bin holds a script that shows whether it was unpacked.
const packGVisor = `
mv shim containerd-shim-runsc-v1
mkdir gvisor-bin
printf '#!/bin/sh\necho sidecar\n' >gvisor-bin/sidecar
chmod -R 755 .
tar --owner=0 --group=0 --mtime=@0 -cf gvisor.tar runsc containerd-shim-runsc-v1 gvisor-bin
zstd -q gvisor.tar -o gvisor.tar.zstd
bzip2 gvisor.tar`

// GVisorFile returns the path of one of the lab's gVisor files.
func GVisorFile(t T, name string) string {
	t.Helper()
	Require(t)
	return filepath.Join(current.Assets.GVisor, name)
}

func buildGVisor() (string, error) {
	return cache.Dir(cache.Key("gvisor", GVisorSource, packGVisor), func(staging string) error {
		announce("building gVisor %s in %s, once (a few minutes)", GVisorSource, filepath.Dir(staging))
		install := exec.Command("go", "install", "-trimpath", "gvisor.dev/gvisor/runsc@"+GVisorSource, "gvisor.dev/gvisor/shim@"+GVisorSource)
		install.Env = append(os.Environ(), "CGO_ENABLED=0", "GOBIN="+staging)
		pack := exec.Command("sh", "-ec", packGVisor)
		for _, cmd := range []*exec.Cmd{install, pack} {
			cmd.Dir = staging
			if err := quietly(cmd); err != nil {
				return fmt.Errorf("build gVisor: %w", err)
			}
		}
		for _, name := range []string{Runsc, Shim, GVisorBzip2, GVisorZstd} {
			data, err := os.ReadFile(filepath.Join(staging, name))
			if err != nil {
				return err
			}
			if err := os.WriteFile(filepath.Join(staging, name+".sha512"), fmt.Appendf(nil, "%x  %s\n", sha512.Sum512(data), name), 0o644); err != nil {
				return err
			}
		}
		return nil
	})
}
