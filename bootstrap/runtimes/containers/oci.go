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

// An ociConfig is the OCI configuration that an engine wrote for a container.
type ociConfig struct {
	file string
	specs.Spec
}

func readOCIConfig(dir string) (*ociConfig, error) {
	o := &ociConfig{file: filepath.Join(dir, "config.json")}
	if err := store.ReadJSON(o.file, &o.Spec); err != nil {
		return nil, fmt.Errorf("read the container's configuration: %w", err)
	}
	return o, nil
}

func (o *ociConfig) write() error {
	data, err := json.Marshal(o.Spec)
	if err != nil {
		return err
	}
	return os.WriteFile(o.file, data, 0o600)
}

// dropSELinuxLabel takes out the label that Podman gives every container on a
// host with SELinux, and reports whether there was one. runsc refuses it: the
// container's processes are gVisor's, and the host's kernel never sees them.
func (o *ociConfig) dropSELinuxLabel() bool {
	if o.Process == nil || o.Process.SelinuxLabel == "" {
		return false
	}
	o.Process.SelinuxLabel = ""
	return true
}

// pod returns the ID of the sandbox that the container asks to run in.
func (o *ociConfig) pod() string {
	return cmp.Or(o.Annotations["io.kubernetes.cri.sandbox-id"], o.Annotations["io.kubernetes.cri-o.SandboxID"])
}

// systemdCgroup reports whether the cgroup is given as "slice:prefix:name", on
// a host where runsc can ask systemd for it. gVisor's shim does not pass that
// on from the kubelet, and a pod would land outside the cgroup of its limits.
func (o *ociConfig) systemdCgroup() bool {
	return o.Linux != nil && strings.Contains(o.Linux.CgroupsPath, ".slice:") && exists("/sys/fs/cgroup/cgroup.controllers")
}

// ownNetwork gives the container a new network namespace, and the file at
// resolver as its resolv.conf. It returns the path of the namespace that the
// engine meant it to join, if any, and refuses what would bypass a policy.
func (o *ociConfig) ownNetwork(resolver string) (offered string, err error) {
	if err := o.checkAnnotations(); err != nil {
		return "", err
	}
	if o.pod() != "" {
		return "", errors.New("a container in a pod shares another's network")
	}
	o.setResolver(resolver)
	return o.setNetwork("")
}

// checkAnnotations refuses gVisor's annotations, except those with an allowed prefix.
func (o *ociConfig) checkAnnotations(allowed ...string) error {
	for key := range o.Annotations {
		if strings.HasPrefix(key, "dev.gvisor.") && !slices.ContainsFunc(allowed, func(prefix string) bool { return strings.HasPrefix(key, prefix) }) {
			return fmt.Errorf("annotation %q could change runsc's flags", key)
		}
	}
	return nil
}

// setNetwork replaces the path of the network namespace. An empty one asks for a new namespace.
func (o *ociConfig) setNetwork(namespace string) (before string, err error) {
	index := -1
	if o.Linux != nil {
		index = slices.IndexFunc(o.Linux.Namespaces, func(ns specs.LinuxNamespace) bool { return ns.Type == specs.NetworkNamespace })
	}
	if index < 0 {
		return "", errHostNetwork
	}
	before, o.Linux.Namespaces[index].Path = o.Linux.Namespaces[index].Path, namespace
	return before, nil
}

func (o *ociConfig) setResolver(file string) {
	o.Mounts = append(slices.DeleteFunc(o.Mounts, isResolvConf), specs.Mount{Type: "bind", Source: file, Destination: resolvConf, Options: []string{"bind", "ro"}})
}

func isResolvConf(m specs.Mount) bool { return path.Clean(m.Destination) == resolvConf }
