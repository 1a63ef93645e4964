package spec

import (
	"encoding/json"
	"strings"
	"testing"
)

func TestDecodeRefusesUnknownFields(t *testing.T) {
	for text, field := range map[string]string{
		`{"warm": 1}`:                        "",
		`{"warm": 1, "no_exec": true}`:       "no_exec",
		`{"limits": {"pids": 9, "gpus": 0}}`: "gpus",
		`{"mounts": [{"hidden": ["a"]}]}`:    "hidden",
	} {
		_, err := Decode[Profile](Record{Ref: Ref{Kind: KindProfile, Name: "p"}, Spec: json.RawMessage(text)})
		if field == "" && err != nil || field != "" && (err == nil || !strings.Contains(err.Error(), field) || CodeOf(err) != Waiting) {
			t.Errorf("%s: got %v, want a refusal of %q", text, err, field)
		}
	}
}

func TestLenientAgentsGetOnlyWhatTheyKnow(t *testing.T) {
	for _, c := range []struct {
		kind       Kind
		spec, want string
	}{
		{KindPolicy, `{"allow": [{"domains": ["a.example.com"]}], "network": {"subnet": "10.9.0.0/16"}}`, ""},
		{KindPolicy, `{"allow": [{"ports": ["80"]}, {"methods": ["GET"]}]}`, `"allow.methods"`},
		{KindPolicy, `{"requests": []}`, `"requests"`},
		{KindPolicy, `{"audit": {"until": 1}}`, `"audit.until"`},
		{KindProfile, `{"env": {"ANY.NAME": "x"}, "policy": null}`, ""},
		{KindGVisor, `{"register": {"docker": {"name": "runsc", "ingress": []}}}`, `"register.docker.ingress"`},
		{"novelty", `{}`, "this kind of resource"},
	} {
		ref := Ref{Kind: c.kind, Name: "test"}
		err := (&Report{}).CheckUnderstood(ref, json.RawMessage(c.spec))
		if c.want == "" && err != nil || c.want != "" && (err == nil || !strings.Contains(err.Error(), c.want)) {
			t.Errorf("%s: got %v, want %q", c.spec, err, c.want)
		}
		if err := (&Report{Strict: true}).CheckUnderstood(ref, json.RawMessage(c.spec)); err != nil {
			t.Errorf("%s: a strict agent judges for itself, got %v", c.spec, err)
		}
	}
}

// A field that is sent even when unset would keep every change from a host with
// the first release's agent, and would change users' hashes too.
func TestUnsetSpecsSuitLenientAgents(t *testing.T) {
	for kind, value := range map[Kind]any{
		KindGVisor: GVisor{}, KindFirecracker: Firecracker{}, KindImage: Image{},
		KindPolicy: EgressPolicy{Allow: []EgressRule{{}}}, KindProfile: Profile{Mounts: []Mount{{}}},
	} {
		if err := (&Report{}).CheckUnderstood(Ref{Kind: kind}, value); err != nil {
			t.Error(err)
		}
	}
}
