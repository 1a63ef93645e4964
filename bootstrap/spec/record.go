package spec

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"strings"
)

// Kind names a subject of the agent, and the resource that drives it.
type Kind string

// The kinds.
const (
	KindPool        Kind = "pool"
	KindGVisor      Kind = "gvisor"
	KindFirecracker Kind = "firecracker"
	KindBubblewrap  Kind = "bubblewrap"
	KindImage       Kind = "image"
	KindPolicy      Kind = "policy"
	KindCredential  Kind = "credential"
	KindProfile     Kind = "profile"
)

// Ref names one version of a resource.
type Ref struct {
	Kind Kind   `json:"kind"`
	Name string `json:"name"`
	Hash string `json:"hash"`
}

// String gives the form that a `ref` attribute holds.
func (r Ref) String() string { return fmt.Sprintf("%s/%s@%s", r.Kind, r.Name, r.Hash) }

// Label names the resource in a sentence.
func (r Ref) Label() string { return fmt.Sprintf("%s %q", r.Kind, r.Name) }

// ParseRef is the inverse of String. It skips the selector that the provider
// puts after the name, which is no part of a resource's content.
func ParseRef(text string) (Ref, error) {
	kind, rest, _ := strings.Cut(text, "/")
	name, hash, _ := strings.Cut(rest, "@")
	name, _, _ = strings.Cut(name, "?")
	if CheckName(kind) != nil || CheckName(name) != nil || hash == "" {
		return Ref{}, fmt.Errorf("%q is not a ref: pass the resource's ref attribute, not its name", text)
	}
	return Ref{Kind: Kind(kind), Name: name, Hash: hash}, nil
}

// Hash identifies a value by its JSON. Hashes are stored in Terraform state and
// on hosts, so a field added to a hashed type must be omitted when it is unset.
func Hash(value any) string {
	data, err := json.Marshal(value)
	if err != nil {
		panic(fmt.Sprintf("hash %T: %v", value, err)) // specs are plain data
	}
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:16])
}

// Token is the mark that the resource with an ID puts on its records. A host learns the ID
// itself only once the resource is destroyed, so no host can falsely report a live
// resource as destroyed.
func Token(id string) string { return Hash("token " + id) }

// Record is what a host holds for one resource.
type Record struct {
	Format int `json:"format"`
	Ref
	// Token is the mark of the Terraform resource that owns the record.
	Token string          `json:"token"`
	Spec  json.RawMessage `json:"spec,omitempty"`
	Result
}

// Result is what applying a spec left on a host.
type Result struct {
	// Outputs are short facts for other subjects and for the provider.
	Outputs map[string]string `json:"outputs,omitempty"`
	// Uses lists the bundles and blobs that must be kept, by absolute path.
	Uses []string `json:"uses,omitempty"`
	// Notes is the subject's own memory, such as what to undo on removal.
	Notes json.RawMessage `json:"notes,omitempty"`
}

// Decode returns a record's spec. It refuses a field that this release does not
// know: the field may restrict something, so dropping it would fail open.
func Decode[S any](r Record) (S, error) {
	var s S
	decoder := json.NewDecoder(bytes.NewReader(r.Spec))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&s); err != nil {
		if field, unknown := strings.CutPrefix(err.Error(), "json: unknown field "); unknown {
			return s, NotUnderstood(r.Ref, "the setting "+field)
		}
		return s, fmt.Errorf("read the spec of %s: %w", r.Label(), err)
	}
	return s, nil
}

// Object is the record as a report shows it, before any comparison.
func (r Record) Object() Object { return Object{Ref: r.Ref, Token: r.Token, Outputs: r.Outputs} }
