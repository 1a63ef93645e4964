//go:build linux

package tunnel

import (
	"net/netip"
	"testing"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

func TestWhichNamesTheProxyCarries(t *testing.T) {
	proxy, err := New(spec.Network{Proxy: "http://proxy.example.com:3128", NoProxy: []string{"corp.example.com", "*.example.net"}})
	if err != nil {
		t.Fatal(err)
	}
	for name, want := range map[string]bool{
		"a.example.com": true, "notcorp.example.com": true, "example.net": true,
		"corp.example.com": false, "a.corp.example.com": false, "a.example.net": false,
		"": false, "wiki": false, "a.localhost": false, "0x7f.0x1": false,
	} {
		if proxy.Carries(name) != want {
			t.Errorf("%q: want %t", name, want)
		}
	}
}

func TestAPlaceholderIsStableAndNotShared(t *testing.T) {
	first := Placeholder("a.example.com", func(netip.Addr) bool { return false })
	second := Placeholder("a.example.com", func(addr netip.Addr) bool { return addr == first })
	if first != Placeholder("a.example.com", func(netip.Addr) bool { return false }) || second == first || !Placeholders.Contains(second) {
		t.Errorf("got %s and %s", first, second)
	}
}
