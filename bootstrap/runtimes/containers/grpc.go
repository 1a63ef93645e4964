//go:build linux

package containers

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"net/http"
	"net/url"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// A message is an encoded protocol buffer. containerd's client and gRPC would
// make the agent much larger, for the few fixed calls that it makes.
type message []byte

func (m message) text(field protowire.Number, value string) message {
	return protowire.AppendString(protowire.AppendTag(m, field, protowire.BytesType), value)
}

func (m message) nested(field protowire.Number, value message) message {
	return m.text(field, string(value))
}

func (m message) number(field protowire.Number, value uint64) message {
	return protowire.AppendVarint(protowire.AppendTag(m, field, protowire.VarintType), value)
}

// anyOf encodes a google.protobuf.Any.
func anyOf(typeURL string, value []byte) message { return message{}.text(1, typeURL).nested(2, value) }

// first returns the encoded value of field 1, which comes first unless it is zero.
func (m message) first() []byte {
	if field, _, size := protowire.ConsumeTag(m); size > 0 && field == 1 {
		return m[size:]
	}
	return nil
}

// call makes one gRPC call. Those of containerd's own services work in
// a namespace of the trial's, where the kubelet does not look; CRI ignores it.
func (c containerd) call(ctx context.Context, method string, body message) (message, error) {
	const prefixSize = 5 // a flag for compression, and the length
	frame := append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(body))), body...)
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://containerd/"+method, bytes.NewReader(frame))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/grpc")
	request.Header.Set("Containerd-Namespace", trialName)
	var protocols http.Protocols
	protocols.SetUnencryptedHTTP2(true)
	answer, response, err := ask(request, c.socket, &protocols)
	if err != nil {
		return nil, err
	}
	if len(answer) < prefixSize {
		cause, _ := url.PathUnescape(cmp.Or(response.Header.Get("Grpc-Message"), response.Trailer.Get("Grpc-Message"), "no answer"))
		return nil, errors.New(spec.Printable(cause))
	}
	return answer[prefixSize:], nil
}
