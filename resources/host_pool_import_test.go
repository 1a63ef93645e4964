package resources

import (
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/transport"
)

func TestParsePoolID(t *testing.T) {
	name, hosts, err := parsePoolID("agents:a=192.0.2.11, b=ops@b.example.com:2222,c=2001:db8::1,d=root@[2001:db8::2]:22\n")
	want := map[string]transport.Endpoint{
		"a": {Address: "192.0.2.11"}, "b": {Address: "b.example.com", User: "ops", Port: 2222},
		"c": {Address: "2001:db8::1"}, "d": {Address: "2001:db8::2", User: "root", Port: 22},
	}
	if diff := cmp.Diff(want, hosts); err != nil || name != "agents" || diff != "" {
		t.Errorf("got %q, %v\n%s", name, err, diff)
	}
	for _, id := range []string{"agents", "agents:192.0.2.11", "agents:a=x.example.com,a=y.example.com", "agents:a=x.example.com:ssh", ":a=x.example.com", "agents:a="} {
		if _, hosts, err := parsePoolID(id); err == nil {
			t.Errorf("%q was read as %v", id, hosts)
		}
	}
}
