package spec

import (
	"strings"
	"testing"
)

func TestParseFirecrackerVersion(t *testing.T) {
	pasted := " V1.16.1\r\n"
	for text, want := range map[string]string{"1.16.1": "1.16.1", pasted: "1.16.1", "1.16": "", "latest": "", "0.25.2": "", "1.2.3/..": ""} {
		if got, err := ParseFirecrackerVersion(text); got != want || (err == nil) != (want != "") {
			t.Errorf("%q gives %q, %v; want %q", text, got, err, want)
		}
	}
}

func TestParseKernelArgs(t *testing.T) {
	if got, err := ParseKernelArgs(" loglevel=7\r\n initcall_debug\n"); got != "loglevel=7 initcall_debug" || err != nil {
		t.Errorf("got %q, %v", got, err)
	}
	for _, text := range []string{"init=/bin/sh", `"init=/bin/sh"`, "a -- b", "sandfleet.port=1", "rw", `a="b`, "é", strings.Repeat("a ", 600)} {
		if _, err := ParseKernelArgs(text); err == nil {
			t.Errorf("%.20q is accepted", text)
		}
	}
}
