//go:build linux

package lab

import (
	_ "embed"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/sandfleet/terraform-provider-sandfleet/test/cache"
)

// A Layer is a set of packages on top of the plain host, which has only
// systemd, sshd and sudo. Its services are installed but not enabled.
type Layer string

// The layers. Each is an [Option] too.
const (
	Clients Layer = "clients" // curl, git and Python, to mount into sandboxes
	Engines Layer = "engines" // Docker, containerd, Podman
	Python  Layer = "python"  // what Ansible needs on a host
	Tools   Layer = "tools"   // nft, ip, curl, tcsh, fish, systemd-resolved, D-Bus
)

var basePackages = []string{"systemd", "systemd-sysv", "openssh-server", "sudo"}

// An apt pattern stands for a package that only some releases split off.
var layerPackages = map[Layer][]string{
	Clients: {"curl", "git", "python3"},
	Engines: {"docker.io", "?exact-name(docker-cli)", "containerd", "podman", "containernetworking-plugins", "iptables", "dbus"},
	Python:  {"python3", "nftables"},
	Tools:   {"nftables", "iproute2", "curl", "tcsh", "fish", "?exact-name(systemd-resolved)", "dbus"},
}

// machinePackages maps each program that tests run on this machine to the
// package that has it.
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
}

//go:embed rootfs.sh
var rootfsScript string

// assets are the cached directories that a lab is made from.
type assets struct {
	Base   string
	Layers map[Layer]string
	GVisor string
}

// Prepare installs and builds what a lab with these layers needs. [Main] does
// so too, but there it counts against the test binary's timeout.
func Prepare(layers ...Layer) error {
	_, err := prepare(layers)
	return err
}

func prepare(layers []Layer) (assets, error) {
	made := assets{Layers: map[Layer]string{}}
	for _, layer := range layers {
		if layerPackages[layer] == nil {
			return made, fmt.Errorf("no layer is called %q", layer)
		}
	}
	if err := Install(machinePackages); err != nil {
		return made, err
	}
	var group errgroup.Group
	group.Go(func() (err error) {
		made.GVisor, err = buildGVisor()
		return err
	})
	group.Go(func() (err error) {
		if made.Base, err = buildRoot("base", basePackages, "base"); err != nil {
			return err
		}
		var mu sync.Mutex
		for _, layer := range layers {
			group.Go(func() error {
				dir, err := buildRoot(string(layer), layerPackages[layer], "layer", made.Base)
				mu.Lock()
				defer mu.Unlock()
				made.Layers[layer] = dir
				return err
			})
		}
		return nil
	})
	err := group.Wait()
	return made, err
}

// Install installs the packages, given by program, whose program is not on
// PATH. It needs the machine's network: see [Entered].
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
		if err != nil || (strings.HasSuffix(name, "-static") && dynamic(path)) {
			missing = append(missing, name)
		}
	}
	slices.Sort(missing)
	return slices.Compact(missing)
}

func buildRoot(name string, packages []string, kind string, args ...string) (string, error) {
	release, err := os.ReadFile("/etc/os-release")
	if err != nil {
		return "", err
	}
	dir, err := cache.Dir(cache.Key("host-"+name, slices.Concat([]string{string(release)}, args, packages)...), func(staging string) error {
		announce("building the hosts' %s image in %s, once: %s", name, filepath.Dir(staging), strings.Join(packages, " "))
		cmd := exec.Command("sh", slices.Concat([]string{"-c", rootfsScript, "rootfs.sh", kind, staging}, args, packages)...)
		cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: unix.CLONE_NEWNS}
		if err := quietly(cmd); err != nil {
			return fmt.Errorf("build the hosts' %s image: %w", name, err)
		}
		return nil
	})
	return filepath.Join(dir, "root"), err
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
