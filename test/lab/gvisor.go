//go:build linux

package lab

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/sandfleet/terraform-provider-sandfleet/test/cache"
)

// Commits of gVisor's Go branch, which builds with the go command. Upstream does
// not support such builds: these are for the lab only.
const (
	gvisorSource    = "v0.0.0-20261203234649-79e94b173005"
	OldGVisorSource = "v0.0.0-20260224225140-573d5e7127a8"
)

// The files of a [GVisor], by the names that upstream gives them.
const (
	Runsc       = "runsc" // needs the directory gvisor-bin beside it, except in [OldGVisor]
	Shim        = "containerd-shim-runsc-v1"
	GVisorBzip2 = "gvisor.tar.bz2"
	GVisorZstd  = "gvisor.tar.zstd" // much the fastest to unpack
)

// UnprivilegedShim is [Shim], except that it does not ask to be spared by the OOM
// killer. Root in a container usually lacks the capability for that, and the shim
// then refuses to start. [OldGVisor] lacks this file.
const UnprivilegedShim = "unprivileged-shim"

// A GVisor is a build of gVisor.
type GVisor struct {
	name string
	make func() (dir string, err error)
}

var (
	// currentGVisor is from December 2026, and has sidecars. Every lab has it.
	currentGVisor = GVisor{"gVisor", func() (string, error) { return buildGVisor(true) }}
	// MinimalGVisor takes the place of the lab's gVisor, and is quicker to build:
	// it has no shim, and only the zstd archive.
	MinimalGVisor = GVisor{currentGVisor.name, func() (string, error) { return buildGVisor(false) }}
	// OldGVisor is from February 2026, when runsc worked as a single file.
	OldGVisor = GVisor{"OldGVisor", buildOldGVisor}
)

func (g GVisor) id() string { return g.name }

func (g GVisor) build(made *assets) error {
	dir, err := g.make()
	made.add(g, dir)
	return err
}

// File returns the path of one of this build's files.
func (g GVisor) File(t T, name string) string {
	t.Helper()
	Require(t)
	dir, err := current.Assets.find(g)
	must(t, err)
	return filepath.Join(dir, name)
}

// GVisorFile returns the path of one of the current gVisor's files.
func GVisorFile(t T, name string) string {
	t.Helper()
	return currentGVisor.File(t, name)
}

// The scripts below run in a new cache entry, and their text is part of its key.

const compileRunsc = `
go install gvisor.dev/gvisor/runsc@$VERSION gvisor.dev/gvisor/runsc/cmd/sentry@$VERSION
mkdir gvisor-bin
mv sentry gvisor-bin/gvisor_sentry
helper() { gcc -O2 -s -static -nostdlib -ffreestanding -fno-stack-protector -o gvisor-bin/$2 "$SOURCE/runsc/$1/$1.c"; }
helper prewarmer gvisor-sentry-prewarmer
helper fdparking runsc-fd-parking
helper procumounter gvisor-proc-umounter`

// compileShims builds the changed copy as a replacement of the module, which lets
// Go reuse the packages that it has compiled already.
const compileShims = `
go install gvisor.dev/gvisor/shim@$VERSION
mv shim containerd-shim-runsc-v1
mkdir work
cd work
cp -r --no-preserve=mode "$SOURCE" source
sed -i 's/oomScoreMax = -999/oomScoreMax = 0/' source/pkg/shim/v1/manager.go
grep -q 'oomScoreMax = 0' source/pkg/shim/v1/manager.go
cp source/go.mod source/go.sum .
go mod edit -module shim -require gvisor.dev/gvisor@$VERSION -replace gvisor.dev/gvisor=./source
go build -mod=mod -o ../unprivileged-shim gvisor.dev/gvisor/shim
cd ..
rm -r work`

// packGVisor lays out the programs of the entries in its arguments as upstream's
// archives do.
const packGVisor = `
for entry; do cp -rl "$entry"/* .; done
chmod -R 755 .
tar --owner=0 --group=0 --mtime=@0 -cf gvisor.tar $(ls -d runsc containerd-* gvisor-bin 2>/dev/null)
zstd -q gvisor.tar -o gvisor.tar.zstd
if [ -e containerd-shim-runsc-v1 ]; then bzip2 -1 gvisor.tar; else rm gvisor.tar; fi
for file in runsc containerd-* gvisor.tar.*; do [ ! -e "$file" ] || sha512sum "$file" >"$file.sha512"; done`

func buildGVisor(withShims bool) (string, error) {
	runsc, err := compileGVisor("runsc", compileRunsc, "about 3 minutes on 2 cores")
	if err != nil {
		return "", err
	}
	entries := []string{runsc}
	if withShims {
		shims, err := compileGVisor("shim", compileShims, "about a minute")
		if err != nil {
			return "", err
		}
		entries = append(entries, shims)
	}
	return cache.Dir(cache.Key("gvisor-release", append(entries, packGVisor)...), func(staging string) error {
		return runScript(staging, packGVisor, nil, entries...)
	})
}

// compileGVisor runs a script with Go 1.27 from Debian, which gVisor needs.
func compileGVisor(name, script, duration string) (string, error) {
	return cache.Dir(cache.Key("gvisor-"+name, gvisorSource, script), func(staging string) error {
		packages, err := Unpack("go", "trixie-backports", "golang-1.27-go", "golang-1.27-src")
		if err != nil {
			return err
		}
		announce("building gVisor's %s in %s, once (%s)", name, filepath.Dir(staging), duration)
		goroot := filepath.Join(packages, "usr/lib/go-1.27")
		const findSource = `go mod download gvisor.dev/gvisor@$VERSION; SOURCE=$(go env GOMODCACHE)/gvisor.dev/gvisor@$VERSION`
		return runScript(staging, findSource+script, []string{
			"VERSION=" + gvisorSource, "GOROOT=" + goroot, "PATH=" + goroot + "/bin:" + os.Getenv("PATH"), "GOBIN=" + staging,
			"GOTOOLCHAIN=local", "CGO_ENABLED=0",
			// Without debug information it compiles about a fifth faster.
			"GOFLAGS=-trimpath -buildvcs=false -gcflags=all=-dwarf=false '-ldflags=-s -w'",
		})
	})
}

// packOldGVisor is packGVisor for a runsc without sidecars: gvisor-bin holds a
// script that shows whether it was unpacked.
const packOldGVisor = `
mv shim containerd-shim-runsc-v1
mkdir gvisor-bin
printf '#!/bin/sh\necho sidecar\n' >gvisor-bin/sidecar
chmod -R 755 .
tar --owner=0 --group=0 --mtime=@0 -cf gvisor.tar runsc containerd-shim-runsc-v1 gvisor-bin
zstd -q gvisor.tar -o gvisor.tar.zstd
bzip2 gvisor.tar`

func buildOldGVisor() (string, error) {
	return cache.Dir(cache.Key("gvisor", OldGVisorSource, packOldGVisor), func(staging string) error {
		announce("building gVisor of February 2026 in %s, once (about 2 minutes on 2 cores)", filepath.Dir(staging))
		const compile = `go install -trimpath gvisor.dev/gvisor/runsc@$1 gvisor.dev/gvisor/shim@$1`
		const checksums = "\n" + `for file in runsc containerd-* gvisor.tar.*; do sha512sum "$file" >"$file.sha512"; done`
		return runScript(staging, compile+packOldGVisor+checksums, []string{"CGO_ENABLED=0", "GOBIN=" + staging}, OldGVisorSource)
	})
}

func runScript(dir, script string, env []string, args ...string) error {
	cmd := exec.Command("sh", append([]string{"-ec", script, "sh"}, args...)...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), env...)
	if err := quietly(cmd); err != nil {
		return fmt.Errorf("build gVisor: %w", err)
	}
	return nil
}
