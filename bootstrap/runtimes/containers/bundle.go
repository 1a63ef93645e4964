//go:build linux

package containers

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/store"
)

const resolvConf = "/etc/resolv.conf"

var errHostNetwork = errors.New("the host's network cannot be filtered")

// A bundle is the OCI configuration that an engine wrote for a container.
type bundle struct {
	file string
	specs.Spec
}

func readBundle(dir string) (*bundle, error) {
	b := &bundle{file: filepath.Join(dir, "config.json")}
	if err := store.ReadJSON(b.file, &b.Spec); err != nil {
		return nil, fmt.Errorf("read the container's configuration: %w", err)
	}
	return b, nil
}

func (b *bundle) write() error {
	data, err := json.Marshal(b.Spec)
	if err != nil {
		return err
	}
	return os.WriteFile(b.file, data, 0o600)
}

// pod returns the ID of the sandbox that the container asks to run in.
func (b *bundle) pod() string {
	return cmp.Or(b.Annotations["io.kubernetes.cri.sandbox-id"], b.Annotations["io.kubernetes.cri-o.SandboxID"])
}

// systemdCgroup reports whether the cgroup is given as "slice:prefix:name", on
// a host where runsc can ask systemd for it. gVisor's shim does not pass that
// on from the kubelet, and a pod would land outside the cgroup of its limits.
func (b *bundle) systemdCgroup() bool {
	return b.Linux != nil && strings.Contains(b.Linux.CgroupsPath, ".slice:") && exists("/sys/fs/cgroup/cgroup.controllers")
}

// ownNetwork gives the container a new network namespace, and the file at
// resolver as its resolv.conf. It returns the path of the namespace that the
// engine meant it to join, if any, and refuses what would bypass a policy.
func (b *bundle) ownNetwork(resolver string) (offered string, err error) {
	for key := range b.Annotations {
		if strings.HasPrefix(key, "dev.gvisor.") {
			return "", fmt.Errorf("annotation %q could change runsc's flags", key)
		}
	}
	if b.pod() != "" {
		return "", errors.New("a container in a pod shares another's network")
	}
	index := -1
	if b.Linux != nil {
		index = slices.IndexFunc(b.Linux.Namespaces, func(ns specs.LinuxNamespace) bool { return ns.Type == specs.NetworkNamespace })
	}
	if index < 0 {
		return "", errHostNetwork
	}
	offered, b.Linux.Namespaces[index].Path = b.Linux.Namespaces[index].Path, ""

	b.Mounts = slices.DeleteFunc(b.Mounts, func(m specs.Mount) bool { return path.Clean(m.Destination) == resolvConf })
	b.Mounts = append(b.Mounts, specs.Mount{Type: "bind", Source: resolver, Destination: resolvConf, Options: []string{"bind", "ro"}})
	return offered, nil
}
