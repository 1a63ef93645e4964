package policy_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/policy"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
	"github.com/sandfleet/terraform-provider-sandfleet/test/policytest"
)

// checkParser wants a value exactly, or after "!" a part of the error.
func checkParser[T any](t *testing.T, parse func(string) (T, error), cases map[string]string) {
	t.Helper()
	for text, want := range cases {
		got, err := parse(text)
		if hint, bad := strings.CutPrefix(want, "!"); bad != (err != nil) || bad && !strings.Contains(err.Error(), hint) || !bad && fmt.Sprint(got) != want {
			t.Errorf("%q: got %v, %v; want %s", text, got, err, want)
		}
	}
}

func TestInputAsPeopleWriteIt(t *testing.T) {
	checkParser(t, policy.ParseDomain, map[string]string{
		" Example.COM.\r\n": "example.com", "*.Bücher.example": "*.xn--bcher-kva.example", "_srv.example.com": "_srv.example.com", "*": "*",
		"https://example.com/x": `!write only the name, "example.com"`, "example.com/x": "!paths go in a rule of requests", "example.com:443": "!put 443 in ports",
		".example.com": `!"*.example.com"`, "a.*.example.com": "!whole first label", "*example.com": "!whole first label",
		"192.0.2.1": "!goes in cidrs", "a.example.com, b.example.com": "!its own element", "a..com": "!labels", "": "!labels",
	})
	checkParser(t, policy.ParseCIDR, map[string]string{
		"192.0.2.1\r\n": "192.0.2.1/32", "2001:DB8::/32": "2001:db8::/32", "::ffff:192.0.2.0/120": "192.0.2.0/24", "::1": "::1/128", "::/0": "::/0",
		"192.0.2.1/24": `!"192.0.2.0/24" for the range`, "example.com": "!goes in domains", "192.0.2.256": "!not a CIDR",
		"fe80::1%eth0": "!not a CIDR", "2002:c000:201::1": `!write "192.0.2.1"`,
	})
	checkParser(t, policy.ParsePorts, map[string]string{
		" 80 ": "80", "8000 - 8100": "8000-8100", "0": "!from 1 to 65535", "65536": "!from 1 to 65535", "https": "!not a port", "90-80": `!"80-90"`,
	})
	for pattern, ok := range map[string]bool{"*.com": false, "*.co.uk": false, "*.example.com": true, "*.internal": true, "*": true} {
		if err := policy.CheckBreadth(pattern); (err == nil) != ok {
			t.Errorf("%s: %v", pattern, err)
		}
	}
}

func TestFaultsNameTheirAttribute(t *testing.T) {
	for rules, want := range map[string]string{
		":80": "", "example.com udp": "protocol", "192.0.2.1 icmp :80": "ports", "192.0.2.1 address_only": "address_only",
	} {
		_, err := policy.Compile(parse("example.net;" + rules))
		if fault, ok := errors.AsType[*policy.RuleError](err); !ok || fault.Index != 1 || fault.Attribute != want {
			t.Errorf("%q: got %v, want a fault in %q", rules, err, want)
		}
	}
}

func TestTableRefusesToExplode(t *testing.T) {
	everywhere := spec.EgressRule{CIDRs: []string{"0.0.0.0/0"}}
	var s spec.EgressPolicy
	for i := range 2000 {
		everywhere.Ports = append(everywhere.Ports, fmt.Sprint(1+2*i))
		s.Allow = append(s.Allow, spec.EgressRule{CIDRs: []string{fmt.Sprintf("2.0.%d.%d", i/256, i%256)}, Ports: []string{fmt.Sprint(10000 + i)}})
	}
	s.Allow = append(s.Allow, everywhere)
	if _, err := policytest.Compile(t, s).Table(); !errors.Is(err, policy.ErrTooComplex) {
		t.Errorf("got %v", err)
	}
}

// FuzzParsers checks that whatever parses has a clean form that parses to itself.
func FuzzParsers(f *testing.F) {
	for _, seed := range []string{"*.Bücher.example.", "::ffff:192.0.2.0/120", "80-90", "https://[2001:db8::1]:8443/x", "a.example:53/udp"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		checkStable(t, text, policy.ParseDomain)
		checkStable(t, text, policy.ParseCIDR)
		checkStable(t, text, policy.ParsePorts)
		if flow, err := policy.ParseFlow(text); err == nil && flow.Addr.IsValid() == (flow.Name != "") {
			t.Errorf("%q gives %+v", text, flow)
		}
		if name, ok := policy.CleanName(text); ok && strings.Trim(name, "abcdefghijklmnopqrstuvwxyz0123456789-_.") != "" {
			t.Errorf("%q gives the name %q", text, name)
		}
	})
}

func checkStable[T comparable](t *testing.T, text string, parse func(string) (T, error)) {
	t.Helper()
	if first, err := parse(text); err == nil {
		if second, err := parse(fmt.Sprint(first)); err != nil || second != first {
			t.Errorf("%q gives %v, and that gives %v, %v", text, first, second, err)
		}
	}
}
