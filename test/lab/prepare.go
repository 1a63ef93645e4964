//go:build linux

package lab

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/sandfleet/terraform-provider-sandfleet/test/cache"
)

// A Part is something that is slow to make, and so is built only for the labs
// that name it: a [Layer] or a [GVisor].
type Part interface {
	id() string
	build(made *assets) error
}

// machinePackages maps each program or file that tests use on this machine to
// the package that has it.
var machinePackages = map[string]string{
	"busybox":        "busybox-static",
	"bzip2":          "bzip2",
	"debootstrap":    "debootstrap",
	"e2fsck":         "e2fsprogs",
	"ip":             "iproute2",
	"nft":            "nftables",
	"nsenter":        "util-linux",
	"ssh":            "openssh-client",
	"systemd-nspawn": "systemd-container",
	"umoci":          "umoci",
	"zstd":           "zstd",

	"gcc":                        "gcc",
	"/usr/include/stdlib.h":      "libc6-dev",
	"/usr/include/linux/prctl.h": "linux-libc-dev",
	"/usr/share/keyrings/debian-archive-keyring.gpg": "debian-archive-keyring",
}

// assets are the cached directories that a lab is made from.
type assets struct {
	mu   sync.Mutex
	Dirs map[string]string // by the part's id
}

func (a *assets) add(part Part, dir string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.Dirs[part.id()] = dir
}

func (a *assets) find(part Part) (string, error) {
	dir, ok := a.Dirs[part.id()]
	if !ok {
		return "", fmt.Errorf("pass %s to Main too, so that it is built while there is a network", part.id())
	}
	return dir, nil
}

// Prepare installs and builds what a lab with these parts needs. [Main] does
// so too, but there it counts against the test binary's timeout.
func Prepare(parts ...Part) error {
	_, err := prepare(parts)
	return err
}

func prepare(parts []Part) (*assets, error) {
	if err := Install(machinePackages); err != nil {
		return nil, err
	}
	parts = append([]Part{plainHost}, parts...)
	if !slices.ContainsFunc(parts, func(part Part) bool { return part.id() == currentGVisor.id() }) {
		parts = append(parts, currentGVisor)
	}
	made := &assets{Dirs: map[string]string{}}
	var group errgroup.Group
	for _, part := range parts {
		group.Go(func() error { return part.build(made) })
	}
	return made, group.Wait()
}

// Install installs the packages, given by program, whose program is not on
// PATH. An absolute path stands for any file. It needs the machine's network: see [Entered].
func Install(packages map[string]string) error {
	if len(missingPackages(packages)) == 0 {
		return nil
	}
	unlock, err := cache.Lock("apt")
	if err != nil {
		return err
	}
	defer unlock()
	missing := missingPackages(packages)
	if len(missing) == 0 {
		return nil
	}
	announce("installing with apt-get: %s", strings.Join(missing, " "))
	// One broken third-party source fails the update; the install tells whether it mattered.
	_ = quietly(exec.Command("apt-get", "update"))
	install := exec.Command("apt-get", append([]string{"install", "-y", "--no-install-recommends", "-o", "DPkg::Lock::Timeout=300"}, missing...)...)
	install.Env = append(os.Environ(), "DEBIAN_FRONTEND=noninteractive")
	return quietly(install)
}

func missingPackages(packages map[string]string) []string {
	var missing []string
	for program, name := range packages {
		path, err := exec.LookPath(program)
		if filepath.IsAbs(program) {
			_, err = os.Stat(program)
		}
		if err != nil || (strings.HasSuffix(name, "-static") && dynamic(path)) {
			missing = append(missing, name)
		}
	}
	slices.Sort(missing)
	return slices.Compact(missing)
}

func announce(format string, args ...any) {
	fmt.Fprintf(os.Stderr, "lab: "+format+"\n", args...)
}

// quietly runs cmd and shows the end of its output only if it fails.
func quietly(cmd *exec.Cmd) error {
	out, err := cmd.CombinedOutput()
	if err != nil {
		return fmt.Errorf("%s: %w\n%s", cmd.Args[0], err, out[max(0, len(out)-4096):])
	}
	return nil
}
