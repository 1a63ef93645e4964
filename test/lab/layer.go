//go:build linux

package lab

import (
	"cmp"
	_ "embed"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sandfleet/terraform-provider-sandfleet/test/cache"
)

// A Layer adds files to the plain host, which has only systemd, sshd and sudo.
// Its services are installed but not enabled. Any test package can declare one,
// and passes it both to [Main], which builds it once, and to [NewHost]:
//
//	var squid = lab.Layer{Name: "squid", Packages: []string{"squid"}}
//
// Layers that are built apart do not know each other's system users, as a host
// gets one /etc/passwd. Where both add users, stack them with [Layer.On].
type Layer struct {
	Name string
	// Packages are installed with apt.
	Packages []string
	// Script runs after that, in sh on this machine and with its network. $ROOT
	// is the host's root directory, which it may change or chroot into.
	Script string
	// UnpackFrom names a Debian suite. Packages are then taken from there and only
	// unpacked, without their dependencies, and Script does not run.
	UnpackFrom string

	below *Layer
	// bottom marks a whole system, of Debian's suite or else of this machine's release.
	bottom bool
	suite  string
}

var plainHost = Layer{Name: "base", bottom: true, Packages: []string{"systemd", "systemd-sysv", "openssh-server", "sudo"}}

// Layers for this machine's release. An apt pattern stands for a package that
// only some releases split off.
var (
	// Bubblewrap has bwrap, and the tools to load an AppArmor profile on an emulated host.
	Bubblewrap = Layer{Name: "bubblewrap", Packages: []string{"bubblewrap", "apparmor"}}
	// Clients has programs to mount into sandboxes.
	Clients = Layer{Name: "clients", Packages: []string{"curl", "git", "python3"}}
	// Engines has Docker, containerd and Podman.
	Engines = Layer{Name: "engines", Packages: []string{"docker.io", "?exact-name(docker-cli)", "containerd", "podman", "containernetworking-plugins", "iptables", "dbus"}}
	// Python has what Ansible needs on a host.
	Python = Layer{Name: "python", Packages: []string{"python3", "nftables"}}
	// Tools has what an administrator would add.
	Tools = Layer{Name: "tools", Packages: []string{"nftables", "iproute2", "curl", "tcsh", "fish", "?exact-name(systemd-resolved)", "dbus"}}
)

// Debian 13 hosts. Each layer includes the ones that it is on.
var (
	// Debian13 is the plain host, whose systemd includes systemd-networkd.
	Debian13 = Layer{Name: "debian13", bottom: true, suite: "trixie", Packages: plainHost.Packages}
	// Debian13Tools has what [Networkd], [Resolved] and [SudoRS] need.
	Debian13Tools = Layer{Name: "tools", Packages: []string{"nftables", "iproute2", "curl", "systemd-resolved", "dbus", "sudo-rs"}}.On(Debian13)
	// Debian13Engines has Docker 26, containerd 1.7 and Podman 5.
	Debian13Engines = Engines.On(Debian13Tools)
	// Debian13Firewalls has firewalld and ufw, beside the engines.
	Debian13Firewalls = Layer{Name: "firewalls", Packages: []string{"firewalld", "ufw"}}.On(Debian13Engines)
	// Containerd2 replaces the engines' containerd.
	Containerd2 = Layer{Name: "containerd2", Packages: []string{"containerd"}, UnpackFrom: "sid"}.On(Debian13Engines)
)

// On returns the layer as built on top of another, and for that one's release.
func (l Layer) On(below Layer) Layer {
	l.below = &below
	return l
}

// stack lists the layer and all beneath it, topmost first.
func (l Layer) stack() []Layer {
	if l.bottom {
		return []Layer{l}
	}
	return append([]Layer{l}, cmp.Or(l.below, &plainHost).stack()...)
}

func (l Layer) id() string {
	var names []string
	for _, layer := range l.stack() {
		names = append(names, layer.Name)
	}
	return strings.Join(names, " on ")
}

func (l Layer) build(made *assets) error {
	var lowers []string
	for _, layer := range slices.Backward(l.stack()) {
		dir, err := layer.buildOn(strings.Join(lowers, ":"))
		if err != nil {
			return err
		}
		made.add(layer, dir)
		lowers = slices.Insert(lowers, 0, dir)
	}
	return nil
}

//go:embed rootfs.sh
var rootfsScript string

func (l Layer) buildOn(lower string) (string, error) {
	kind, args := "layer", []string{lower, l.Script}
	switch {
	case l.bottom:
		kind, args = "base", []string{l.suite}
	case l.UnpackFrom != "":
		kind, args = "unpack", []string{l.UnpackFrom}
	}
	args = append(args, l.Packages...)
	release, err := os.ReadFile("/etc/os-release")
	if err != nil {
		return "", err
	}
	inputs := slices.DeleteFunc(append([]string{string(release)}, args...), func(input string) bool { return input == "" })
	dir, err := cache.Dir(cache.Key("host-"+l.Name, inputs...), func(staging string) error {
		announce("building %s in %s, once (up to a minute): %s", l.Name, filepath.Dir(staging), strings.Join(l.Packages, " "))
		cmd := exec.Command("sh", append([]string{"-c", rootfsScript, "rootfs.sh", kind, staging}, args...)...)
		cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: unix.CLONE_NEWNS}
		if err := quietly(cmd); err != nil {
			return fmt.Errorf("build %s: %w", l.Name, err)
		}
		return nil
	})
	return filepath.Join(dir, "root"), err
}

// Unpack returns a directory with the files of packages from one of Debian's
// suites, for use on this machine. It needs the machine's network the first time.
func Unpack(name, suite string, packages ...string) (string, error) {
	return Layer{Name: name, Packages: packages, UnpackFrom: suite}.buildOn("")
}

// layerDirs lists the directories of these layers and of all beneath them,
// topmost first.
func layerDirs(layers []Layer) ([]string, error) {
	var all []Layer
	for _, layer := range layers {
		all = append(all, layer.stack()...)
	}
	if len(all) == 0 {
		all = plainHost.stack()
	}
	slices.SortFunc(all, func(a, b Layer) int {
		return cmp.Or(len(b.stack())-len(a.stack()), cmp.Compare(a.id(), b.id()))
	})
	all = slices.CompactFunc(all, func(a, b Layer) bool { return a.id() == b.id() })
	var dirs []string
	for i, layer := range all {
		if last := all[len(all)-1]; layer.bottom && i != len(all)-1 {
			return nil, fmt.Errorf("a host cannot have layers on both %s and %s: use Layer.On", layer.Name, last.Name)
		}
		dir, err := current.Assets.find(layer)
		if err != nil {
			return nil, err
		}
		dirs = append(dirs, dir)
	}
	return dirs, nil
}
