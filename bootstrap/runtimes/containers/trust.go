//go:build linux

package containers

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/credential"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/guest/wire"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/store"
)

// trust gives a container what a sandbox gets under a policy with requests: the
// host's authority beside its own roots, and the placeholders.
func (c *container) trust(oci *ociConfig) error {
	setup, err := credential.SetupFor(c.Policy)
	if err != nil || setup.Authority == "" || oci.Process == nil || oci.Root == nil {
		return err
	}
	var roots []byte
	for _, file := range wire.SystemRoots {
		if roots = oci.readRoots(file); roots != nil {
			break
		}
	}
	var given []string
	for _, entry := range oci.Process.Env {
		if name, file, _ := strings.Cut(entry, "="); slices.Contains(wire.TrustVariables, name) && !slices.Contains(given, file) {
			roots, given = slices.Concat(roots, []byte("\n"), oci.readRoots(file)), append(given, file)
		}
	}
	dir, err := credential.NewBundle(c.attachment(), c.Policy, roots)
	if err != nil {
		return fmt.Errorf("write the certificates that the container is to trust: %w", err)
	}
	oci.Mounts = append(oci.Mounts, specs.Mount{Type: "bind", Source: dir, Destination: wire.TrustDir, Options: []string{"bind", "ro"}})
	c.Trusts, oci.Process.Env = true, withTrust(oci.Process.Env, setup)
	return nil
}

// trustInExec sets the same variables as trust for a process that exec starts,
// because the engine takes its variables from its own record of the container.
func (c container) trustInExec(call call) error {
	file := flagValue(call.rest, "process", "p")
	if !c.Trusts || file == "" {
		return nil
	}
	setup, err := credential.SetupFor(c.Policy)
	if err != nil {
		return err
	}
	var process specs.Process
	if err := store.ReadJSON(file, &process); err != nil {
		return err
	}
	process.Env = withTrust(process.Env, setup)
	data, err := json.Marshal(process)
	if err != nil {
		return err
	}
	return os.WriteFile(file, data, 0o600)
}

// withTrust points the variables for roots at the bundle, and adds the placeholders that env lacks.
func withTrust(env []string, setup credential.Setup) []string {
	placeholders := maps.Clone(setup.Placeholders)
	env = slices.DeleteFunc(env, func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		delete(placeholders, name)
		return slices.Contains(wire.TrustVariables, name)
	})
	for _, name := range wire.TrustVariables {
		env = append(env, name+"="+wire.TrustDir+"/bundle.pem")
	}
	for _, name := range slices.Sorted(maps.Keys(placeholders)) {
		env = append(env, name+"="+placeholders[name])
	}
	return env
}

// readRoots returns a file as the container will see it, or nil unless that is a
// plain file which everyone may read. The image is untrusted, so its links do not
// lead out of it, and its devices and pipes are never opened.
func (o *ociConfig) readRoots(file string) []byte {
	root, inside := o.Root.Path, path.Clean("/"+file)
	if !filepath.IsAbs(root) {
		root = filepath.Join(filepath.Dir(o.file), root)
	}
	for _, mount := range o.Mounts {
		rest, below := strings.CutPrefix(path.Clean("/"+file), path.Clean(mount.Destination))
		switch {
		case !below || !filepath.IsAbs(mount.Source):
		case rest == "":
			root, inside = filepath.Split(mount.Source)
		case rest[0] == '/':
			root, inside = mount.Source, rest
		}
	}
	dir, err := os.OpenFile(root, unix.O_PATH, 0)
	if err != nil {
		return nil
	}
	defer dir.Close()
	fd, err := unix.Openat2(int(dir.Fd()), inside, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_IN_ROOT | unix.RESOLVE_NO_MAGICLINKS})
	if err != nil {
		return nil
	}
	found := os.NewFile(uintptr(fd), file)
	defer found.Close()
	if info, err := found.Stat(); err != nil || !info.Mode().IsRegular() || info.Mode()&0o004 == 0 {
		return nil
	}
	opened, err := os.Open(fmt.Sprint("/proc/self/fd/", fd))
	if err != nil {
		return nil
	}
	defer opened.Close()
	roots, _ := io.ReadAll(io.LimitReader(opened, wire.MaxRoots)) // roots that cannot be read are just not trusted
	return roots
}
