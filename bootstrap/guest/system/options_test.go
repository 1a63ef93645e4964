//go:build linux

package system

import (
	"fmt"
	"strings"
	"testing"
)

func TestParseOptions(t *testing.T) {
	for line, want := range map[string]string{
		"console=ttyS0 ip=dhcp\n": "{  0  [] [] [] 0 []}",
		"sandfleet.scratch=/dev/vdb sandfleet.mounts=/dev/vdc sandfleet.port=1024 sandfleet.mtu=1400": "{/dev/vdb /dev/vdc 1024  [] [] [] 1400 []}",
		"sandfleet.address=192.0.2.2/30,2001:db8::2/64 sandfleet.dns=192.0.2.1 sandfleet.dns=::1":     "{  0  [192.0.2.2/30 2001:db8::2/64] [] [192.0.2.1 ::1] 0 []}",
		"ip=192.0.2.2::192.0.2.1:255.255.255.0:box:eth0:off:192.0.2.53":                               "{  0 box [192.0.2.2/24] [192.0.2.1] [192.0.2.53] 0 []}",
		`quiet -- "a  b" "" -- sandfleet.port=1`:                                                      "{  0  [] [] [] 0 [a  b  -- sandfleet.port=1]}",
	} {
		if got, err := ParseOptions(line); err != nil || fmt.Sprint(got) != want {
			t.Errorf("%q gives %v, %v; want %s", line, got, err, want)
		}
	}
}

func TestBadOptionIsNamed(t *testing.T) {
	for _, word := range []string{"sandfleet.adress=192.0.2.2/24", "sandfleet.address=192.0.2.2", "sandfleet.port=-1", "ip=192.0.2.2:::255.0.255.0"} {
		if _, err := ParseOptions("quiet " + word); err == nil || !strings.Contains(err.Error(), word) {
			t.Errorf("%s gives the error %v", word, err)
		}
	}
}

func FuzzParseOptions(f *testing.F) {
	f.Add(`ip=192.0.2.2::192.0.2.1:255.255.255.0:box sandfleet.dns=::1 -- "a b"`)
	f.Fuzz(func(t *testing.T, line string) {
		options, _ := ParseOptions(line)
		if len(options.Args) > 0 && !strings.Contains(strings.ReplaceAll(line, `"`, ""), "--") {
			t.Errorf("%q gives the arguments %q", line, options.Args)
		}
	})
}
