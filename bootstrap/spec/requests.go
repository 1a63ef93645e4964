package spec

// RequestRule is one element of a policy's requests. Connections to its domains
// are decrypted, and only requests that some such rule matches are sent on.
type RequestRule struct {
	Domains []string `json:"domains"`
	Methods []string `json:"methods"`
	Paths   []string `json:"paths"`
	CIDRs   []string `json:"cidrs,omitempty"`
	Ports   []string `json:"ports,omitempty"`
	// Credential is a name and not a ref, so that a rotation changes no policy.
	Credential string `json:"credential,omitempty"`
}
