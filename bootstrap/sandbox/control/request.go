//go:build linux

package control

import (
	"encoding/json"
	"reflect"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// Format is the version of the messages, and of the reports made from them. A
// supervisor outlives upgrades of the agent, so fields may only be added.
const Format = 1

// RequestFormat is the newest format of a Request. Format 1 has only Op, Target
// and Name, and a daemon that knows no other ignores every other field.
const RequestFormat = 2

// An Op is what a caller asks of the daemon.
type Op string

// The operations. A Task follows the first two.
const (
	OpStart    Op = "start"    // Target is a profile
	OpUse      Op = "use"      // Target is a sandbox
	OpKill     Op = "kill"     // Target is a sandbox
	OpEvidence Op = "evidence" // Target is a sandbox, running or not
	OpList     Op = "list"     // answered with Sandboxes, oldest first
	OpInfo     Op = "info"     // Target is a sandbox; answered with it in Sandboxes
	OpExtend   Op = "extend"   // Target is a sandbox, which gets Lifetime from now; answered like OpInfo
	OpNetwork  Op = "network"  // Target is a sandbox, whose rules become Network; answered like OpInfo
	OpTenant   Op = "tenant"   // answered with the caller's Tenant
	OpEvents   Op = "events"   // answered with a stream of the caller's events, a JSON object a line
	OpRefusals Op = "refusals" // Target is a sandbox, or empty for all of the caller's; answered with a stream of egress refusals
	OpDrain    Op = "drain"
	OpUndrain  Op = "undrain"
)

// A Request opens a connection to the daemon.
type Request struct {
	Format int `json:"format"`
	Op     Op  `json:"op"`
	// Target names a sandbox by its ID, its public ID or its name.
	Target string `json:"target,omitempty"`
	// Name is what to call the sandbox that OpStart makes.
	Name string `json:"name,omitempty"`

	// Auth replaces the authority of the calling process's Unix user.
	Auth *Auth `json:"auth,omitempty"`
	// Tenant is the tenant to act for: one whose group the caller is in, or any
	// for root. OpStart needs it only if several of them have the profile.
	Tenant string `json:"tenant,omitempty"`
	// Protocol is the oldest version of a supervisor that understands the Task
	// which follows. The daemon refuses the request if the sandbox's is older.
	Protocol int `json:"protocol,omitempty"`

	// Lifetime counts from now. With OpStart, zero means the profile's.
	Lifetime time.Duration `json:"lifetime,omitempty"`
	// Clamp cuts a Lifetime that is beyond max_lifetime, instead of refusing it.
	Clamp bool `json:"clamp,omitempty"`
	// Add makes OpExtend count Lifetime from the deadline instead.
	Add bool `json:"add,omitempty"`
	// KeepLonger makes OpExtend leave a deadline that is later already.
	KeepLonger bool `json:"keep_longer,omitempty"`
	// Limits narrow the profile's, with OpStart.
	Limits Narrowing `json:"limits,omitzero"`
	// Network narrows the profile's egress policy, with OpStart and OpNetwork.
	Network spec.NetworkRules `json:"network,omitzero"`
	// Labels are given to the sandbox of OpStart. OpList leaves out the
	// sandboxes that lack any of them.
	Labels map[string]string `json:"labels,omitempty"`
	// Public makes the sandbox of OpStart one of the API's. It needs an API key.
	Public *Public `json:"public,omitempty"`
	Saving

	// Usage has OpList and OpInfo measure what each sandbox really uses.
	Usage bool `json:"usage,omitempty"`
	// Since and Follow select the answer of OpEvents and OpRefusals.
	Since  time.Time `json:"since,omitzero"`
	Follow bool      `json:"follow,omitempty"`
}

// OldestFormat is the format to send the request as. A daemon that would ignore
// part of the request then refuses it, and any other serves it.
func (r Request) OldestFormat() int {
	if reflect.DeepEqual(r, Request{Format: r.Format, Op: r.Op, Target: r.Target, Name: r.Name}) {
		return Format
	}
	return RequestFormat
}

// A Narrowing asks for less than a profile's limits. Zero keeps the profile's.
type Narrowing struct {
	spec.Shape
	PIDs int64 `json:"pids,omitempty"`
}

// Auth is the authority of a caller of the API. The API's process has none of
// its own, so the daemon checks one of these on every request.
type Auth struct {
	Kind AuthKind `json:"kind"`
	// Secret is the key or the token. For AuthSignature it is the SHA-256, in
	// hex, of Before, the access token and After.
	Secret string `json:"secret,omitempty"`
	Before string `json:"before,omitempty"`
	After  string `json:"after,omitempty"`
}

// An AuthKind says what an Auth holds.
type AuthKind string

// The kinds. All but AuthKey are good only for OpUse and OpInfo, and only for
// the sandbox that Target names.
const (
	AuthKey       AuthKind = "key"       // a tenant's API key
	AuthAccess    AuthKind = "access"    // the sandbox's access token
	AuthSignature AuthKind = "signature" // a signature made with the access token
	// AuthTraffic reaches only the sandbox's ports. Its secret is the traffic
	// token or the access token, and is not checked if the ports are public.
	AuthTraffic AuthKind = "traffic"
)

// Public is what the API adds to a claim.
type Public struct {
	// ID is the name by which the API's clients know the sandbox.
	ID string `json:"id"`
	// IdempotencyKey makes a tenant's repeated OpStart answer with the ID of the
	// sandbox that the first one made, once that runs. The Task is then not read.
	IdempotencyKey string `json:"idempotency_key,omitempty"`
	// PrivatePorts asks for the traffic token even if the tenant has public_ports.
	PrivatePorts bool `json:"private_ports,omitempty"`
	// Notes are the API's own, and must hold no secret. The daemon only keeps them.
	Notes json.RawMessage `json:"notes,omitempty"`
}

// Tokens are the secrets of one of the API's sandboxes. The daemon makes them,
// and shows them only in the answer to OpInfo or OpExtend with AuthKey.
type Tokens struct {
	Access  string `json:"access"`
	Traffic string `json:"traffic"`
}

// A StreamEnd is the last line of a stream, unless that was cut short.
type StreamEnd struct {
	End   bool   `json:"stream_end"`
	Error string `json:"stream_error,omitempty"`
}

// Tenant describes a tenant to its own callers.
type Tenant struct {
	Name        string `json:"name"`
	PublicPorts bool   `json:"public_ports,omitempty"`
	// Profiles has the limits of each profile that the tenant may use here.
	Profiles map[string]spec.Limits `json:"profiles"`
	// PoolProfiles names all of its profiles, also those that only other hosts have.
	PoolProfiles []string `json:"pool_profiles,omitempty"`
}
