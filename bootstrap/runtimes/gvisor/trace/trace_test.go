//go:build linux

package trace

import (
	"encoding/binary"
	"encoding/json"
	"net"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/runtimes/machine"
)

func number(field protowire.Number, value uint64) string {
	return string(protowire.AppendVarint(protowire.AppendTag(nil, field, protowire.VarintType), value))
}

func text(field protowire.Number, value string) string {
	return string(protowire.AppendString(protowire.AppendTag(nil, field, protowire.BytesType), value))
}

// encode builds a message from process 7, which works in /src.
func encode(kind uint16, dropped uint32, fields ...string) []byte {
	data := binary.LittleEndian.AppendUint16(nil, headerSize)
	data = binary.LittleEndian.AppendUint16(data, kind)
	data = binary.LittleEndian.AppendUint32(data, dropped)
	data = append(data, text(fieldContext, number(contextTime, 5)+number(contextProcess, 7)+text(contextCwd, "/src"))...)
	return append(data, strings.Join(fields, "")...)
}

func failed(errno unix.Errno) string { return text(fieldExit, number(exitErrno, uint64(errno))) }

var samples = map[string]struct {
	data []byte
	want machine.Event
}{
	"program, without its environment": {
		encode(typeExec, 0, text(execPath, "./build"), text(execArgument, "build"), text(execArgument, ""), text(4, "TOKEN=x")),
		machine.Event{Kind: machine.EventExec, Path: "/src/build", Args: []string{"build", ""}},
	},
	"long arguments": {
		encode(typeExec, 0, text(execPath, "/a"), text(execArgument, strings.Repeat("x", maxText+1)), text(execArgument, "y")),
		machine.Event{Kind: machine.EventExec, Path: "/a", Args: []string{strings.Repeat("x", maxText) + truncated}},
	},
	"write below a directory": {
		encode(typeOpen, 0, text(openDirectory, "/"), text(openPath, "link/../a"), number(openFlags, unix.O_RDWR)),
		machine.Event{Kind: machine.EventOpen, Path: "/link/../a"},
	},
	"read that truncates": {
		encode(typeOpen, 0, text(openPath, "a"), number(openFlags, unix.O_TRUNC)),
		machine.Event{Kind: machine.EventOpen, Path: "/src/a"},
	},
	"read":         {data: encode(typeOpen, 0, text(openPath, "a"))},
	"failed write": {data: encode(typeOpen, 0, failed(unix.EROFS), text(openPath, "a"), number(openFlags, unix.O_WRONLY))},
	"IPv4": {
		encode(typeConnect, 0, text(connectAddress, "\x02\x00\x01\xbb\xc0\x00\x02\x01")),
		machine.Event{Kind: machine.EventConnect, Address: "192.0.2.1:443"},
	},
	"IPv6": {
		encode(typeConnect, 0, text(connectAddress, "\x0a\x00\x00\x50\x00\x00\x00\x00\x20\x01\x0d\xb8"+strings.Repeat("\x00", 11)+"\x01")),
		machine.Event{Kind: machine.EventConnect, Address: "[2001:db8::1]:80"},
	},
	"abstract socket": {
		encode(typeConnect, 0, text(connectAddress, "\x01\x00\x00bus")),
		machine.Event{Kind: machine.EventConnect, Address: "unix:@bus"},
	},
	"short address": {data: encode(typeConnect, 0, text(connectAddress, "\x02\x00\x01"))},
	"unknown type":  {data: encode(999, 0)},
}

func TestDecode(t *testing.T) {
	for name, sample := range samples {
		sample.want.PID, sample.want.Time = 7, time.Unix(0, 5)
		got, ok := decode(sample.data)
		if diff := cmp.Diff(sample.want, got.event); !ok || diff != "" {
			t.Errorf("%s: well formed = %v (-want +got):\n%s", name, ok, diff)
		}
	}
}

func FuzzDecode(f *testing.F) {
	for _, sample := range samples {
		f.Add(sample.data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		p, _ := decode(data)
		size := len(p.event.Path) + len(p.event.Address) + len(strings.Join(p.event.Args, ""))
		if size > 2*(maxText+len(truncated)) || len(p.event.Args) > maxArgs+1 {
			t.Errorf("event of %d bytes and %d arguments", size, len(p.event.Args))
		}
		if _, err := json.Marshal(p.event); err != nil {
			t.Errorf("event cannot be stored: %v", err)
		}
	})
}

func TestSinkCountsWhatIsLost(t *testing.T) {
	endpoint := filepath.Join(t.TempDir(), "s")
	var got []machine.Event
	sink, err := Listen(endpoint, func(e machine.Event) { got = append(got, machine.Event{Kind: e.Kind, Count: e.Count}) })
	if err != nil {
		t.Fatal(err)
	}
	conn, err := net.Dial("unixpacket", endpoint)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	send := func(data []byte) {
		if _, err := conn.Write(data); err != nil {
			t.Fatal(err)
		}
	}
	send(handshake)
	reply := make([]byte, 16)
	if n, err := conn.Read(reply); err != nil || !slices.Equal(reply[:n], handshake) {
		t.Fatalf("handshake = %x, %v", reply[:n], err)
	}

	send(encode(typeSyscall, 0, failed(unix.EAGAIN)))
	send(encode(typeSyscall, 0, failed(unix.ENOMEM)))
	if n := sink.ForksRefused(); n != 1 {
		t.Errorf("ForksRefused() = %d, want 1", n)
	}
	send(encode(typeExec, 3))
	send(encode(typeExec, 3, "\xff"))
	send(encode(typeExec, 5))
	sink.Close()

	want := []machine.Event{
		{Kind: machine.EventDropped, Count: 3},
		{Kind: machine.EventExec},
		{Kind: machine.EventDropped, Count: 1},
		{Kind: machine.EventDropped, Count: 2},
		{Kind: machine.EventExec},
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("events (-want +got):\n%s", diff)
	}
}
