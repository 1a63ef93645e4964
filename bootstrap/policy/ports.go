package policy

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// Protocol is one that a rule can open. No other ever leaves a sandbox.
type Protocol uint8

// The protocols. ICMP means echo requests, in either family, and has only port 0.
const (
	TCP Protocol = iota
	UDP
	ICMP
	// Other stands for every remaining protocol.
	Other
)

func (p Protocol) String() string { return [...]string{"tcp", "udp", "icmp", "other"}[p] }

// PortRange includes both ends.
type PortRange struct{ First, Last uint16 }

func (r PortRange) String() string {
	if r.First == r.Last {
		return strconv.Itoa(int(r.First))
	}
	return fmt.Sprintf("%d-%d", r.First, r.Last)
}

// Ports is a set: its ranges are in order, and neither touch nor overlap.
type Ports []PortRange

var (
	everyPort = Ports{{0, 65535}}
	// Ports 53 and 853 would be a way round our resolver.
	allButDNS = Ports{{1, 52}, {54, 852}, {854, 65535}}
	httpsPort = Ports{{443, 443}}
	echoPort  = Ports{{0, 0}}
)

// merge turns any ranges into a set. It reuses their memory.
func merge(ranges []PortRange) Ports {
	slices.SortFunc(ranges, func(a, b PortRange) int { return cmp.Compare(a.First, b.First) })
	set := ranges[:0]
	for _, r := range ranges {
		if n := len(set); n > 0 && int(r.First) <= int(set[n-1].Last)+1 {
			set[n-1].Last = max(set[n-1].Last, r.Last)
		} else {
			set = append(set, r)
		}
	}
	return set
}

// Contains reports whether port is in the set.
func (s Ports) Contains(port uint16) bool {
	i, _ := slices.BinarySearchFunc(s, port, func(r PortRange, port uint16) int { return cmp.Compare(r.Last, port) })
	return i < len(s) && s[i].First <= port
}

func (s Ports) without(holes Ports) Ports {
	var rest Ports
	for _, r := range s {
		next := int(r.First)
		for len(holes) > 0 && holes[0].Last < r.First {
			holes = holes[1:]
		}
		for _, hole := range holes {
			if hole.First > r.Last {
				break
			}
			if int(hole.First) > next {
				rest = append(rest, PortRange{uint16(next), hole.First - 1})
			}
			next = int(hole.Last) + 1
		}
		if next <= int(r.Last) {
			rest = append(rest, PortRange{uint16(next), r.Last})
		}
	}
	return rest
}

func (s Ports) overlaps(other Ports) bool { return !slices.Equal(s, s.without(other)) }

func (s Ports) String() string {
	if slices.Equal(s, allButDNS) {
		return "on every port but 53 and 853"
	}
	parts := make([]string, len(s))
	for i, r := range s {
		parts[i] = r.String()
	}
	return strings.Join(parts, ",")
}

// Services holds a set of ports for each Protocol but Other.
type Services [Other]Ports

// Contains reports whether a port is in its protocol's set.
func (s Services) Contains(protocol Protocol, port uint16) bool {
	return protocol < Other && s[protocol].Contains(port)
}

func (s Services) size() int { return len(s[TCP]) + len(s[UDP]) + len(s[ICMP]) }

func (s Services) without(holes Services) Services {
	for protocol := range Other {
		s[protocol] = s[protocol].without(holes[protocol])
	}
	return s
}

func (s Services) within(other Services) Services { return s.without(s.without(other)) }

// gather adds to a Services under construction, which merged then finishes.
func (s *Services) gather(more Services) {
	for protocol := range Other {
		s[protocol] = append(s[protocol], more[protocol]...)
	}
}

func (s Services) merged() Services {
	for protocol := range Other {
		s[protocol] = merge(s[protocol])
	}
	return s
}

// String is the same for two values exactly when they are equal.
func (s Services) String() string {
	var parts []string
	for _, protocol := range []Protocol{TCP, UDP} {
		if len(s[protocol]) > 0 {
			parts = append(parts, protocol.String()+" "+s[protocol].String())
		}
	}
	if len(s[ICMP]) > 0 {
		parts = append(parts, "icmp")
	}
	return strings.Join(parts, "; ")
}
