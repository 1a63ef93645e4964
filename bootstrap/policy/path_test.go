package policy_test

import (
	"net/url"
	"path"
	"strings"
	"testing"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/policy"
)

// normalPaths maps a path to its normal form, or to "!" and why it is refused.
var normalPaths = map[string]string{
	"/": "/", "/a/b/": "/a/b/", "/te%61m/%7Ex": "/team/~x", "/@scope%2fname": "/@scope%2fname", "/a%20b/%40c": "/a%20b/%40c",
	"/compare/a...b": "/compare/a...b", "/.well-known/x": "/.well-known/x", "/100%25": "/100%25", "/é": "/%C3%A9", `/"${x}`: "/%22$%7Bx%7D",
	"/a b HTTP/1.1": "/a%20b%20HTTP/1.1",

	"": "!start with /", "*": "!start with /", "https://example.com/": "!start with /",
	"/a/../b": "!dots", "/a/./b": "!dots", "/a/%2e%2E/b": "!dots", "/a/.%2e": "!dots", "/a%2f..%2fb": "!dots", "/a/..%20/b": "!dots", "/a/%EF%BC%8E%EF%BC%8E/b": "!dots",
	"//a": "!empty segment", "/a/%2fb": "!empty segment",
	"/a/..;/b": "!separator", "/a%3Bb": "!separator", `/a\b`: "!separator", "/a%5Cb": "!separator", "/a%3F/b": "!separator", "/a#/b": "!separator",
	"/%252e%252e/": "!twice", "/%25%32%65": "!twice", "/%25u002e": "!twice", "/..%252f%CC%87": "!twice",
	"/a%00": "!control", "/a%0d%0a": "!control", "/%c0%ae": "!UTF-8", "/%zz": "!no escape", "/%2": "!no escape",
	"/" + strings.Repeat("a", policy.MaxPath): "!longer",
}

func TestNormalPath(t *testing.T) {
	for raw, want := range normalPaths {
		got, err := policy.NormalPath(raw)
		if why, refused := strings.CutPrefix(want, "!"); refused && (err == nil || !strings.Contains(err.Error(), why)) || !refused && got != want {
			t.Errorf("%.40q: got %q, %v; want %s", raw, got, err, want)
		}
	}
}

func FuzzNormalPath(f *testing.F) {
	for raw := range normalPaths {
		f.Add(raw)
	}
	f.Fuzz(func(t *testing.T, raw string) {
		normal, err := policy.NormalPath(raw)
		if err != nil {
			return
		}
		if again, err := policy.NormalPath(normal); again != normal {
			t.Fatalf("%q gives %q, and that %q, %v", raw, normal, again, err)
		}
		parsed, err := url.ParseRequestURI(normal)
		if err != nil || parsed.RequestURI() != normal {
			t.Fatalf("net/url does not keep %q: %v, %v", normal, parsed, err)
		}
		if meant, _ := url.PathUnescape(raw); parsed.Path != meant || strings.Count(raw, "/") != strings.Count(normal, "/") {
			t.Fatalf("%q does not mean what %q does", normal, raw)
		}
		// A server may decode once or twice, and then resolve dot segments.
		twice, _ := url.PathUnescape(parsed.Path)
		for _, reading := range []string{normal, parsed.Path, twice} {
			if len(reading) > 1 && path.Clean(reading) != strings.TrimSuffix(reading, "/") || strings.ContainsAny(reading, ";\\?#\x00\r\n") {
				t.Fatalf("%q can be read as %q", normal, reading)
			}
		}
	})
}
