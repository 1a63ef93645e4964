package spec

import (
	"fmt"
	"net/netip"
	"strings"
)

// GVisor is one installation of gVisor.
type GVisor struct {
	// Release is an archive that holds runsc, or runsc itself.
	Release Artifacts `json:"release"`
	// Shim is containerd's shim, where the release comes as loose files.
	Shim     Artifacts `json:"shim,omitempty"`
	Platform string    `json:"platform"`
	// Register has an entry for each engine that should offer the runtime.
	Register map[Engine]Registration `json:"register,omitempty"`
}

// The ways in which gVisor intercepts system calls.
const (
	PlatformSystrap = "systrap"
	PlatformKVM     = "kvm"
)

// Engine names a container engine.
type Engine string

// The engines.
const (
	Docker     Engine = "docker"
	Containerd Engine = "containerd"
	Podman     Engine = "podman"
)

// Registration makes gVisor a runtime of an engine.
type Registration struct {
	// Name is what the engine's users call the runtime.
	Name string `json:"name"`
	// Policy names an egress policy. Without one, containers keep the network
	// that the engine gives them.
	Policy string `json:"policy,omitempty"`
	// Ingress lists who may connect to containerd's pods under Policy, besides their node.
	Ingress []netip.Prefix `json:"ingress_cidrs,omitempty"`
	// ClusterDomain is empty for DefaultClusterDomain.
	ClusterDomain string `json:"cluster_domain,omitempty"`
	// RequireRunning fails a host whose engine is stopped, and so cannot be proved.
	RequireRunning bool `json:"require_running,omitempty"`
}

// DefaultClusterDomain ends the names of a cluster's services.
const DefaultClusterDomain = "cluster.local"

// ListPods names the first few of some pods.
func ListPods(names []string) string {
	const shown = 5
	if len(names) > shown {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:shown], ", "), len(names)-shown)
	}
	return strings.Join(names, ", ")
}

// CheckRuntimeName accepts a name for gVisor in an engine. Taking one of the
// engines' own would change what runs all of their other containers.
func CheckRuntimeName(name string) error {
	if name == "runc" || name == "crun" || strings.HasPrefix(name, "io.containerd.") {
		return fmt.Errorf(`%q is one of the engines' own runtimes: choose another name, such as "runsc"`, name)
	}
	return CheckName(name)
}
