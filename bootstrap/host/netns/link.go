//go:build linux

package netns

import "net/netip"

// A Link describes the configured interface in a sandbox's network namespace.
// A runtime that takes the interface over must keep its addresses, but may use
// any hardware address.
type Link struct {
	Interface string `json:"interface"`
	MAC       string `json:"mac"`
	MTU       int    `json:"mtu"`
	// Addresses and Gateways are IPv4, then IPv6 if the kernel has it. Each
	// gateway is on the link, and is its family's default route.
	Addresses []netip.Prefix `json:"addresses"`
	Gateways  []netip.Addr   `json:"gateways"`
	Resolver  netip.Addr     `json:"resolver"`
}
