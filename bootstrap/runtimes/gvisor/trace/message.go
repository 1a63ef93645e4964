//go:build linux

package trace

import "google.golang.org/protobuf/encoding/protowire"

// A message is an encoded protocol buffer whose fields are looked up by
// number. gVisor's generated types would bring its whole module, and the
// protobuf runtime's start-up cost, into the agent for a dozen fields.
type message []byte

// each visits every field until visit returns false, and reports whether the
// part that it read was well formed.
func (m message) each(visit func(field protowire.Number, number uint64, bytes []byte) bool) bool {
	for len(m) > 0 {
		field, kind, size := protowire.ConsumeTag(m)
		if size < 0 {
			return false
		}
		m = m[size:]
		var number uint64
		var bytes []byte
		switch kind {
		case protowire.VarintType:
			number, size = protowire.ConsumeVarint(m)
		case protowire.BytesType:
			bytes, size = protowire.ConsumeBytes(m)
		default:
			size = protowire.ConsumeFieldValue(field, kind, m)
		}
		if size < 0 {
			return false
		}
		m = m[size:]
		if !visit(field, number, bytes) {
			break
		}
	}
	return true
}

func (m message) valid() bool {
	return m.each(func(protowire.Number, uint64, []byte) bool { return true })
}

func (m message) number(want protowire.Number) (found uint64) {
	m.each(func(field protowire.Number, number uint64, _ []byte) bool {
		if field == want {
			found = number
		}
		return field != want
	})
	return found
}

func (m message) bytes(want protowire.Number) (found message) {
	m.each(func(field protowire.Number, _ uint64, bytes []byte) bool {
		if field == want {
			found = bytes
		}
		return field != want
	})
	return found
}
