package spec

import (
	"errors"
	"fmt"
	"regexp"
)

// Pool is what one host should have as a member of a pool.
type Pool struct {
	// Host is this host's name in the pool.
	Host     string            `json:"host"`
	Labels   map[string]string `json:"labels,omitempty"`
	Drain    bool              `json:"drain,omitempty"`
	Require  Require           `json:"require"`
	Reserve  Shape             `json:"reserve"`
	Access   Access            `json:"access"`
	Download Download          `json:"download"`
}

// Require is the least that a host must offer. Zero values ask for nothing.
type Require struct {
	KVM          bool   `json:"kvm,omitempty"`
	Architecture string `json:"architecture,omitempty"`
	Shape
}

// Access names the groups that may use a host besides root.
type Access struct {
	Group         string `json:"group,omitempty"`
	ReadOnlyGroup string `json:"read_only_group,omitempty"`
}

// Download says how a host reaches URLs and registries.
type Download struct {
	Proxy string `json:"proxy,omitempty"`
	// CACertificates is PEM, trusted beside the host's own authorities.
	CACertificates string `json:"ca_certificates,omitempty"`
}

// Network holds a pool's settings for the sandboxes' gateway. Empty fields
// mean the gateway's defaults.
type Network struct {
	// Subnet is the IPv4 range that sandboxes and their gateway use.
	Subnet string `json:"subnet,omitempty"`
	// DNSServers are upstream addresses, in place of the host's own resolvers.
	DNSServers []string `json:"dns_servers,omitempty"`
	// Proxy is the URL of a CONNECT proxy that carries connections to names,
	// except those in NoProxy. It may hold a user, but never a password.
	Proxy   string   `json:"proxy,omitempty"`
	NoProxy []string `json:"no_proxy,omitempty"`
}

// The outputs of a pool's record.
const (
	// OutputAgent is the digest of the installed agent.
	OutputAgent = "agent"
	// OutputHost and OutputLabels, which is JSON, are for `sandfleet status`.
	OutputHost   = "host"
	OutputLabels = "labels"
	// OutputFinished is set once Terraform has saved the pool. Until then another
	// pool may take the host over, since the creation may have failed.
	OutputFinished = "finished"
)

// Unmet says, a sentence each, how a host falls short.
func (r Require) Unmet(f Facts) []string {
	var unmet []string
	check := func(met bool, format string, args ...any) {
		if !met {
			unmet = append(unmet, fmt.Sprintf(format, args...))
		}
	}
	check(f.KVM || !r.KVM, "require.kvm is set, and the host has no usable /dev/kvm")
	check(r.Architecture == "" || r.Architecture == f.Architecture, "require.architecture is %s, and the host is %s", r.Architecture, f.Architecture)
	check(f.MilliCPUs >= r.MilliCPUs, "require.cpus is %g, and the host has %g", r.CPUs(), f.CPUs())
	check(f.MemoryMiB >= r.MemoryMiB, "require.memory_mib is %d, and the host has %d", r.MemoryMiB, f.MemoryMiB)
	check(f.DiskMiB >= r.DiskMiB, "require.disk_mib is %d, and the host has %d", r.DiskMiB, f.DiskMiB)
	return unmet
}

// MayJoin decides whether the pool with a uid may have a host. held is the pool that the
// host has now, if any. The provider asks before it delivers an agent, and the agent asks
// again under its lock.
func MayJoin(held Object, name, uid string, adopt bool) error {
	if held.Token == uid || held.Outputs[OutputFinished] == "" || adopt && held.Name == name {
		return nil
	}
	return Fail("join the pool", fmt.Errorf("the host belongs to another pool, named %q", held.Name),
		"Remove it from that pool first, or take that pool over with `terraform import`.").With(Foreign)
}

var groupPattern = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_.@-]{0,31}$`)

// CheckGroup accepts the name of a Unix group.
func CheckGroup(name string) error {
	if !groupPattern.MatchString(name) {
		return fmt.Errorf("%q is not a group name: use up to 32 letters, digits, '_', '.' and '-', starting with a letter", name)
	}
	return nil
}

// NotInPool is the failure of a change to a host that its pool has not set up.
func NotInPool() *Failure {
	return Fail("wait for the pool", errors.New("it has not set this host up"), "See the pool's status for this host, then apply again.").With(Waiting)
}
