package policy_test

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/policy"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
	"github.com/sandfleet/terraform-provider-sandfleet/test/policytest"
)

var site = policy.Site{Host: policytest.Host, Sandboxes: []netip.Prefix{netip.MustParsePrefix(spec.FormerDefaultSubnet)}}

// parse reads rules such as "example.com 10.0.0.0/8 :443 udp; deny 10.0.0.1; audit".
func parse(text string) (s spec.EgressPolicy) {
	for part := range strings.SplitSeq(text, ";") {
		var r spec.EgressRule
		list := &s.Allow
		for _, word := range strings.Fields(part) {
			_, notCIDR := policy.ParseCIDR(word)
			_, notProtocol := policy.ParseProtocols(word)
			switch {
			case word == "audit":
				s.Audit = true
			case word == "deny":
				list = &s.Deny
			case word == "address_only":
				r.AddressOnly = true
			case notProtocol == nil:
				r.Protocol = word
			case notCIDR == nil:
				r.CIDRs = append(r.CIDRs, word)
			case word[0] == ':':
				r.Ports = append(r.Ports, word[1:])
			default:
				r.Domains = append(r.Domains, word)
			}
		}
		if len(r.Domains)+len(r.CIDRs)+len(r.Ports) > 0 {
			*list = append(*list, r)
		}
	}
	return s
}

func TestDecisions(t *testing.T) {
	// A destination may end in "@" and the address that its name resolves to.
	for rules, cases := range map[string]map[string]string{
		"": {"example.com:443": "default", "203.0.113.1:80": "default"},
		"example.com *.example.net": {
			"Example.COM.:443": "allow[0]", "example.com:80": "default", "a.example.com:443": "default", "example.com:443/udp": "default",
			"a.b.example.net:443": "allow[0]", "example.net:443": "default", "badexample.net:443": "default",
			"example.com:443@10.0.0.1": "protected", "example.com:443@::ffff:127.0.0.1": "protected", "example.com:443@198.51.100.1": "protected",
		},
		"bücher.example.com": {"xn--bcher-kva.example.com:443": "allow[0]", "BÜCHER.example.com:443": "allow[0]"},
		"*; deny *.example.net; deny 203.0.113.9": {
			"example.org:443": "allow[0]", "a.example.net:443": "deny[0]", "example.org:443@203.0.113.9": "deny[1]", "203.0.113.1:443": "default",
		},
		"0.0.0.0/0 ::/0; deny 203.0.113.9": {
			"203.0.113.1:1": "allow[0]", "[2001:db8::7]:80": "allow[0]", "203.0.113.1:53": "default", "203.0.113.1:853": "default",
			"203.0.113.1:80/udp": "default", "203.0.113.1/icmp": "default", "[64:ff9b::203.0.113.9]:80": "deny[0]", "[2002:cb00:7109::1]:80": "deny[0]",
			"127.0.0.1:80": "protected", "169.254.1.1:80": "protected", "10.0.0.1:80": "protected", "172.31.0.1:80": "protected",
			"192.168.0.1:80": "protected", "100.64.0.1:80": "protected", "224.0.0.1:80": "protected", "0.0.0.0:80": "protected",
			"[::1]:80": "protected", "[fe80::1]:80": "protected", "[fd00::1]:80": "protected", "[ff02::1]:80": "protected",
			"[::ffff:10.0.0.1]:80": "protected", "[2001::1]:80": "protected", "168.63.129.16:80": "protected", "198.51.100.1:80": "protected",
		},
		"10.0.0.0/7; 192.168.0.0/16; 169.254.0.0/16; fc00::/7; 100.64.0.0/10": {
			"10.0.0.1:80": "protected", "11.0.0.1:80": "allow[0]", "192.168.1.1:80": "allow[1]", "169.254.1.1:80": "allow[2]",
			"169.254.169.254:80": "protected", "[fd00:ec2::254]:80": "protected", "100.100.100.200:80": "protected", "100.115.192.6:80": "protected",
		},
		"169.254.169.254 :80; 169.254.170.2; 198.51.100.1 :22 :8000-8100; 100.115.192.6 :80": {
			"169.254.169.254:80": "allow[0]", "[64:ff9b::169.254.169.254]:80": "allow[0]", "169.254.169.254:81": "protected", "169.254.170.2:80": "protected",
			"198.51.100.1:22": "allow[2]", "198.51.100.1:8000": "protected", "100.115.192.6:80": "protected",
		},
		"db.example.com 10.2.0.0/16 :5432": {
			"db.example.com:5432": "allow[0]", "db.example.com:5432@10.2.0.1": "allow[0]", "db.example.com:5432@10.3.0.1": "protected",
			"db.example.com:5432@203.0.113.1": "default", "10.2.0.1:5432": "protected",
		},
		"203.0.113.0/24 all; 192.0.2.53 :53 udp; deny 203.0.113.9": {
			"203.0.113.1/icmp": "allow[0]", "203.0.113.1:123/udp": "allow[0]", "192.0.2.53:53/udp": "allow[1]", "203.0.113.9:123/udp": "deny[0]",
		},
		"*.example.com; 0.0.0.0/0; deny 0.0.0.0/0 :25 :443; deny x.example.com :22": {
			"a.example.com:22": "allow[1]", "a.example.com:25": "deny[0]", "x.example.com:22": "deny[1]", "example.net:22": "default",
			"a.example.com:443": "allow[0]", // over IPv6
		},
		"example.com; deny 0.0.0.0/0; deny ::/0": {"example.com:443": "deny[0]"},
		"audit; deny example.net": {
			"example.com:25": "audit", "203.0.113.1:123/udp": "audit", "example.net:443": "deny[0]", "10.0.0.1:80": "protected", "203.0.113.1:53/udp": "default",
		},
	} {
		p := policytest.Compile(t, parse(rules))
		for destination, want := range cases {
			text, address, _ := strings.Cut(destination, "@")
			flow, err := policy.ParseFlow(text)
			if err != nil {
				t.Fatal(err)
			}
			if address != "" {
				flow.Addr = netip.MustParseAddr(address)
			}
			if got := p.Predict(flow, site); got.Rule != want || got.Allowed != (want[0] == 'a') {
				t.Errorf("under %q, %s is %s; want %s", rules, destination, got, want)
			}
		}
	}
}

func TestNameResolvesOnlyIfItCanBeReached(t *testing.T) {
	p := policytest.Compile(t, parse("*.example.com :80 :443; 0.0.0.0/0; deny a.example.com :443; deny b.example.com :80-443"))
	for name, want := range map[string]bool{"a.example.com": true, "b.example.com": false, "example.net": false} {
		if got := p.Lookup(name); got.Allowed != want {
			t.Errorf("%s is %s", name, got)
		}
	}
}

func TestGains(t *testing.T) {
	for change, want := range map[[2]string]string{
		{"*.example.com", "a.example.com"}:                   "",
		{"audit", "a.example.com 203.0.113.0/24"}:            "",
		{"a.example.com", "*.example.com"}:                   "*.example.com: tcp 443",
		{"example.com", "example.com :80 :443"}:              "example.com: tcp 80",
		{"example.com", "example.com address_only"}:          "example.com, whatever name the connection carries: tcp 443",
		{"example.com", "example.com 10.2.0.0/16"}:           "example.com in 10.2.0.0/16: tcp 443",
		{"*; deny example.com", "*"}:                         "example.com: tcp 443",
		{"0.0.0.0/0", "0.0.0.0/0; example.com"}:              "example.com: tcp 443",
		{"", "0.0.0.0/0"}:                                    "0.0.0.0/0: tcp on every port but 53 and 853",
		{"0.0.0.0/0 :80; deny 203.0.113.9", "0.0.0.0/0 :80"}: "203.0.113.9/32: tcp 80",
		{"example.com; deny 203.0.113.0/24", "example.com"}:  "allowed names that resolve into 203.0.113.0/24: tcp 443",
		{"example.com", "example.com; audit"}:                "every public address and every name, because of audit mode",
	} {
		old, now := policytest.Compile(t, parse(change[0])), policytest.Compile(t, parse(change[1]))
		if got := strings.Join(now.Gains(old), "\n"); got != want {
			t.Errorf("from %q to %q: got %q, want %q", change[0], change[1], got, want)
		}
	}
}

func TestReview(t *testing.T) {
	for rules, want := range map[string]string{
		"example.com; 0.0.0.0/0 :22; deny 203.0.113.9; deny example.net :443": "",
		"0.0.0.0/0; deny example.net":                                         "deny[0] example.net can be bypassed",
		"a.example.com; deny *.example.com":                                   "allow[0] a.example.com has no effect, because deny[0]",
		"203.0.113.0/25; deny 203.0.113.0/24":                                 "allow[0] 203.0.113.0/25 has no effect, because deny[0]",
		"169.254.169.254":                                                     "allow[0] 169.254.169.254/32 has no effect",
		"192.0.0.0/8":                                                         "allow[0] 192.0.0.0/8 does not open the private range",
		"git.example.com :22":                                                 "allow[0] The usual protocol on port 22",
		"*.github.io":                                                         "allow[0] Anyone can get a name",
	} {
		var got string
		for _, remark := range policytest.Compile(t, parse(rules)).Review() {
			got += fmt.Sprint(remark.Place, " ", remark.Text)
		}
		if !strings.HasPrefix(got, want) || want == "" && got != "" {
			t.Errorf("%q: got %q, want %q", rules, got, want)
		}
	}
}
