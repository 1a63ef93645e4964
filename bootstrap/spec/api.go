package spec

import (
	"encoding/json"
	"time"
)

// The agent's API: JSON over HTTP/2. Every answer is a stream of Events, the
// last of which holds the result.
const (
	PathReport   = "/v1/report"  // GET: a Report
	PathLoad     = "/v1/load"    // GET: a Load
	PathResolve  = "/v1/resolve" // POST a Question: its subject's answer
	PathStage    = "/v1/stage"   // POST a Change, to have its slow part done first: nothing
	PathApply    = "/v1/apply"   // POST a Change: a Report
	PathRemove   = "/v1/remove"  // POST a Removal: a Report
	PathFinish   = "/v1/finish"  // POST the pool's uid: a Report
	PathMissing  = "/v1/missing" // POST a list of Digests: those that the host lacks
	PathBlob     = "/v1/blobs/"  // PUT the bytes, at their digest: that digest
	PathZstdBlob = "/v1/zstd/"   // PUT the same, compressed
)

// CallerHeader names the Terraform run that makes a request. An apply that finds
// the host locked is told who holds the lock.
const CallerHeader = "Sandfleet-Caller"

// ZstdWindow bounds the memory that unpacking an upload takes on a host.
const ZstdWindow = 1 << 20

// Report is everything that a plan needs to know about a host.
type Report struct {
	Format int `json:"format"`
	// Agent is the digest of the program that answers, if that is the installed
	// agent and it is intact.
	Agent Digest `json:"agent,omitempty"`
	// Strict says that the agent refuses a spec with a field that it does not know.
	Strict bool `json:"strict,omitempty"`
	// Boot tells two addresses of one running machine from two machines.
	Boot    string   `json:"boot"`
	Facts   Facts    `json:"facts"`
	Objects []Object `json:"objects"`
	// Destroyed lists the IDs of resources that were destroyed while some other
	// host was away.
	Destroyed []string `json:"destroyed,omitempty"`
}

// Object is one resource as it really is on a host.
type Object struct {
	Ref
	Token   string            `json:"token"`
	Outputs map[string]string `json:"outputs,omitempty"`
	// Differences says, a sentence each, how the host departs from the record.
	Differences []string `json:"differences,omitempty"`
	// Warnings say why it is of no use on this host, although it is as applied.
	Warnings []string `json:"warnings,omitempty"`
}

// Find returns the object of a kind and name. A host has one pool at most, so
// for that kind the name is ignored.
func (r *Report) Find(kind Kind, name string) (Object, bool) {
	for _, o := range r.Objects {
		if o.Kind == kind && (o.Name == name || kind == KindPool) {
			return o, true
		}
	}
	return Object{}, false
}

// Became says that o is the record of a renamed resource under its old name. now and token
// identify that resource.
func (o Object) Became(now Ref, token string) bool {
	return o.Kind == now.Kind && o.Token == token && o.Name != now.Name && o.Kind != KindPool
}

// InPool says that the host belongs to the pool with a uid.
func (r *Report) InPool(uid string) bool {
	pool, found := r.Find(KindPool, "")
	return found && pool.Token == uid
}

// Change asks a host to apply a spec.
type Change struct {
	Ref
	Token string `json:"token"`
	// Pool is the uid of the pool, which is also the token of its record.
	Pool string          `json:"pool"`
	Spec json.RawMessage `json:"spec"`
	// Secrets stay in the agent's memory for the length of the request.
	Secrets json.RawMessage `json:"secrets,omitempty"`
	// Adopt lets an imported pool take over from the pool of the same name.
	Adopt bool `json:"adopt,omitempty"`
}

// Removal asks a host to remove what bears a token.
type Removal struct {
	Kind  Kind   `json:"kind"`
	Token string `json:"token"`
	// Destroyed asks the host only to remember a resource's ID for its reports.
	Destroyed string `json:"destroyed,omitempty"`
	// Adopt is the name of a pool that is removed even if its token differs.
	Adopt string `json:"adopt,omitempty"`
	// Grace is how long a host that leaves its pool waits for running sandboxes.
	Grace time.Duration `json:"grace_ns,omitempty"`
	// SparePods has the host wait as long for its pods, and then refuse to leave.
	SparePods bool `json:"spare_pods,omitempty"`
}

// Question asks a subject to look something up from the host's side of the network, such
// as the digest of a tag. It changes nothing, except that an APIQuery may create the
// host's key.
type Question struct {
	Kind    Kind            `json:"kind"`
	Query   json.RawMessage `json:"query"`
	Secrets json.RawMessage `json:"secrets,omitempty"`
}
