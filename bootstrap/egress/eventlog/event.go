//go:build linux

// Package eventlog is the egress log: one JSON line per lookup or connection,
// bounded on disk, with a count of whatever it had to leave out.
package eventlog

import (
	"net/netip"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/policy"
)

// Format is the version of Event and Counters.
const Format = 1

// Kind says what an event is about.
type Kind string

// The kinds of event.
const (
	Lookup     Kind = "lookup"
	Connection Kind = "connection"
	// Request is one HTTP request to a name in the policy's requests.
	Request Kind = "request"
	// Dropped stands in for Count events that were over the sandbox's log rate.
	Dropped Kind = "dropped"
)

// Verdict says what became of a lookup or connection.
type Verdict string

// The verdicts.
const (
	Allowed Verdict = "allowed"
	Refused Verdict = "refused"
	// Audited traffic passed only because the policy is in audit mode.
	Audited Verdict = "audited"
)

// Event is one line of the log. Name, Method and Path come from the sandbox, but are printable ASCII.
type Event struct {
	Format   int        `json:"format"`
	Time     time.Time  `json:"time"`
	Sandbox  string     `json:"sandbox"`
	Policy   string     `json:"policy"`
	Kind     Kind       `json:"kind"`
	Verdict  Verdict    `json:"verdict,omitempty"`
	Name     string     `json:"name,omitempty"`
	Address  netip.Addr `json:"address,omitzero"`
	Port     uint16     `json:"port,omitempty"`
	Protocol string     `json:"protocol,omitempty"` // of a lookup: the record type; of a request: http or https
	// Method and Path are a request's. Credential names the one that it got.
	Method     string `json:"method,omitempty"`
	Path       string `json:"path,omitempty"`
	Credential string `json:"credential,omitempty"`
	// Unnamed marks a connection that carried no name; Name is what the sandbox had looked up.
	Unnamed bool   `json:"unnamed,omitempty"`
	Rule    string `json:"rule,omitempty"`
	Reason  string `json:"reason,omitempty"`
	Count   uint64 `json:"count,omitempty"`
}

// Destination returns what an event of the kind Request is about.
func (e Event) Destination() policy.Destination {
	return policy.Destination{
		Flow:    policy.Flow{Name: e.Name, Addr: e.Address, Port: e.Port},
		Request: policy.Request{Method: e.Method, Path: e.Path, Plain: e.Protocol == "http"},
	}
}

// Counters are running totals since the first policy was installed.
type Counters struct {
	Format   int               `json:"format"`
	Policies map[string]Totals `json:"policies"`
	// Expired counts events that were overwritten to bound the log's size.
	Expired uint64 `json:"expired"`
	// Lost counts failed writes, and overflows of the kernel's queue.
	Lost uint64 `json:"lost"`
}

// Totals count one policy's lookups and connections, logged or not.
type Totals struct {
	Allowed uint64 `json:"allowed"`
	Refused uint64 `json:"refused"`
	// Dropped is how many of those were left out of the log.
	Dropped uint64 `json:"dropped"`
}
