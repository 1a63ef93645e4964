//go:build linux

package egress

// AttachedIDs lists who holds a link, without reading the attachments.
func AttachedIDs() []string { return theGateway().IDs() }
