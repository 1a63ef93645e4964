package policy

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
	"unicode/utf8"

	"golang.org/x/net/idna"
)

// CleanName returns a name from a lookup or a connection in the form that
// rules match. It reports false for anything but an ASCII host name.
func CleanName(text string) (string, bool) {
	text = strings.TrimSuffix(text, ".")
	if len(text) > 253 {
		return "", false
	}
	var last string
	for last = range strings.SplitSeq(text, ".") {
		if last == "" || len(last) > 63 || strings.ContainsFunc(last, outsideLabel) {
			return "", false
		}
	}
	// A numeric last label makes it an IPv4 address, in one spelling or another.
	if strings.Trim(last, "0123456789") == "" {
		return "", false
	}
	return strings.ToLower(text), true
}

func outsideLabel(r rune) bool {
	return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && r != '-' && r != '_'
}

// ParseDomain returns the clean form of a name, "*.name" or "*".
func ParseDomain(text string) (string, error) {
	text = strings.TrimSpace(text)
	if text == "*" {
		return text, nil
	}
	name, wild := strings.CutPrefix(text, "*.")
	if strings.ContainsFunc(name, func(r rune) bool { return r >= utf8.RuneSelf }) {
		if ascii, err := idna.New(idna.MapForLookup(), idna.BidiRule(), idna.StrictDomainName(false)).ToASCII(name); err == nil {
			name = ascii
		}
	}
	name, ok := CleanName(name)
	switch {
	case !ok:
		return "", fmt.Errorf("%q is not a domain: %s", text, domainHint(text))
	case wild:
		return "*." + name, nil
	}
	return name, nil
}

func domainHint(text string) string {
	if _, err := ParseCIDR(text); err == nil {
		return "it is an address, which goes in cidrs"
	}
	if u, err := url.Parse(text); err == nil && u.Hostname() != "" {
		return fmt.Sprintf("it is a URL; write only the name, %q", u.Hostname())
	}
	if name, _, ok := strings.Cut(text, "/"); ok {
		return fmt.Sprintf("write only the name, %q; paths go in a rule of requests", name)
	}
	if name, port, err := net.SplitHostPort(text); err == nil {
		return fmt.Sprintf("write only the name, %q, and put %s in ports", name, port)
	}
	switch {
	case strings.ContainsAny(text, ", \t\n"):
		return "give each name as its own element of the list"
	case strings.HasPrefix(text, "."):
		return fmt.Sprintf("for the names below it, write %q", "*"+text)
	case strings.Contains(strings.TrimPrefix(text, "*."), "*"):
		return `a wildcard is the whole first label, as in "*.example.com"`
	}
	return "a name is labels of up to 63 letters, digits and hyphens, joined by dots"
}

// ParseCIDR reads a range, or a single address.
func ParseCIDR(text string) (netip.Prefix, error) {
	text = strings.TrimSpace(text)
	prefix, err := netip.ParsePrefix(text)
	if addr, addrErr := netip.ParseAddr(text); addrErr == nil && addr.Zone() == "" {
		prefix, err = netip.PrefixFrom(addr, addr.BitLen()), nil
	}
	if err != nil {
		hint := `write an address or a range, such as "198.51.100.7" or "2001:db8::/32"`
		if _, ok := CleanName(strings.TrimPrefix(text, "*.")); ok {
			hint = "it is a name, which goes in domains"
		}
		return prefix, fmt.Errorf("%q is not a CIDR: %s", text, hint)
	}
	if prefix != prefix.Masked() {
		return prefix, fmt.Errorf("%q has host bits set: write %q for the range, or %q for the one address", text, prefix.Masked(), prefix.Addr())
	}
	for _, e := range Embeddings {
		inner, bits := Canonical(prefix.Addr()), prefix.Bits()-e.Prefix.Bits()
		switch {
		case !e.Prefix.Contains(prefix.Addr()) || bits < 0 || !inner.Is4():
		case bits > 32:
			return prefix, fmt.Errorf("%q is judged as the IPv4 address inside it: write %q", text, inner)
		default:
			return netip.PrefixFrom(inner, bits), nil
		}
	}
	return prefix, nil
}

// ParsePorts reads a port, or a range such as "8000-8100".
func ParsePorts(text string) (PortRange, error) {
	from, to, isRange := strings.Cut(text, "-")
	if !isRange {
		to = from
	}
	first, err1 := strconv.ParseUint(strings.TrimSpace(from), 10, 16)
	last, err2 := strconv.ParseUint(strings.TrimSpace(to), 10, 16)
	switch {
	case err1 != nil || err2 != nil || first == 0 || last == 0:
		return PortRange{}, fmt.Errorf(`%q is not a port: write a number from 1 to 65535, or a range such as "8000-8100"`, text)
	case first > last:
		return PortRange{}, fmt.Errorf(`%q runs backwards: write "%d-%d"`, text, last, first)
	}
	return PortRange{uint16(first), uint16(last)}, nil
}

// ParseProtocols reads a rule's protocol.
func ParseProtocols(text string) ([]Protocol, error) {
	clean := strings.ToLower(strings.TrimSpace(text))
	if clean == "all" {
		return []Protocol{TCP, UDP, ICMP}, nil
	}
	for protocol := range Other {
		if clean == protocol.String() {
			return []Protocol{protocol}, nil
		}
	}
	return nil, fmt.Errorf(`%q is not a protocol: write "tcp", "udp", "icmp" or "all"`, text)
}

// ParseFlow reads "host:port", "host:port/udp", "address/icmp" or an HTTP(S) URL.
func ParseFlow(text string) (Flow, error) {
	text = strings.TrimSpace(text)
	flow, err := parseFlow(text)
	if err != nil {
		return flow, fmt.Errorf(`%q is not a destination such as "example.com:443", "[2001:db8::1]:123/udp" or "192.0.2.1/icmp": %w`, text, err)
	}
	return flow, nil
}

func parseFlow(text string) (flow Flow, err error) {
	if u, err := url.Parse(text); err == nil && u.Host != "" {
		port := u.Port()
		if port == "" {
			port = map[string]string{"http": "80", "https": "443"}[u.Scheme]
		}
		text = net.JoinHostPort(u.Hostname(), port)
	}
	host, protocol, hasProtocol := strings.Cut(text, "/")
	if hasProtocol {
		protocols, _ := ParseProtocols(protocol)
		if len(protocols) != 1 {
			return flow, errors.New("the protocol is not tcp, udp or icmp")
		}
		flow.Protocol = protocols[0]
	}
	if flow.Protocol != ICMP {
		var port string
		if host, port, err = net.SplitHostPort(host); err != nil {
			return flow, errors.New("it needs a port")
		}
		ports, err := ParsePorts(port)
		if err != nil || ports.First != ports.Last {
			return flow, errors.New("the port is not a number from 1 to 65535")
		}
		flow.Port = ports.First
	}
	if flow.Addr, err = netip.ParseAddr(strings.Trim(host, "[]")); err == nil {
		return flow, nil
	}
	if flow.Name, err = ParseDomain(host); err != nil || strings.HasPrefix(flow.Name, "*") {
		return flow, errors.New("the host is not one name or address")
	}
	return flow, nil
}
