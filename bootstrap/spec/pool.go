package spec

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
}
