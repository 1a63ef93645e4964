//go:build linux

package e2b

import (
	"bytes"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/api/guard"
)

func FuzzAddress(f *testing.F) {
	f.Add("8000-abc.example.com:443", "abc", "1")
	f.Add("8000-abc.example.com", "other", "")
	f.Add("[::1]:443", "abc", "65536")
	f.Add("1-a.b.EXAMPLE.com.", "", "")
	f.Fuzz(func(t *testing.T, host, id, port string) {
		to, err := addressOf(host, http.Header{idHeader: {id}, portHeader: {port}}, "example.com")
		plain, _ := addressOf(host, nil, "example.com")
		if err == nil && (plain.id != "" && to != plain || plain.id == "" && (to.named || to.id != id) || to.id != "" && to.port == 0) {
			t.Errorf("got %+v, and %+v without the headers", to, plain)
		}
	})
}

func FuzzStream(f *testing.F) {
	f.Add([]byte("\x00\x00\x00\x00\x23" + `{"data":{"input":{"stdin":"aGk="}}}`))
	f.Add([]byte("\x00\xff\xff\xff\xff"))
	f.Add([]byte("\x01\x00\x00\x00\x02{}"))
	f.Add([]byte("\x00\x00\x10\x00\x00" + strings.Repeat(" ", 20<<10)))
	f.Fuzz(func(t *testing.T, data []byte) {
		c := &call{Server: &Server{buffers: guard.NewQuota(maxMessage, maxMessage)}, release: func() {}}
		for from, err := bytes.NewReader(data), error(nil); err == nil; {
			var message inputMessage
			if err = c.receive(from, &message); len(message.Data.Input.bytes()) > len(data) {
				t.Fatal("more came out than went in")
			}
		}
		if c.release(); c.buffers.Used() != 0 {
			t.Errorf("%d bytes stay reserved", c.buffers.Used())
		}
	})
}

func FuzzQuery(f *testing.F) {
	f.Add("metadata=a%253Db%3Dc&state=running,paused&limit=5&nextToken=1_a&startedAfter=2026-01-01T00:00:00Z")
	f.Add("path=a&username=b&signature=v1_AAAA&signature_expiration=99999999999")
	f.Add("a=1&sandfleet_token=secret&b=%zz")
	f.Fuzz(func(t *testing.T, raw string) {
		query, _ := url.ParseQuery(raw)
		_, _ = parseFilter(query)
		if p, err := parsePage(query); err == nil && (p.limit < 1 || p.limit > maxPage) {
			t.Errorf("a page of %d", p.limit)
		}
		// Anything but a number after the token would let a hash be extended.
		if auth, err := signature(query, "read", time.Now()); err == nil && strings.Trim(auth.After, ":+0123456789") != "" {
			t.Errorf("the signature ends with %q", auth.After)
		}
		if rest, _ := url.ParseQuery(withoutLinkToken(raw)); rest.Has(linkParameter) {
			t.Errorf("the workload would get the token of %q", raw)
		}
	})
}

func FuzzCookies(f *testing.F) {
	f.Add("a=1; " + linkCookie + "=secret; b=2")
	f.Add("a=1;Domain = example.com; Secure")
	f.Fuzz(func(t *testing.T, text string) {
		header := http.Header{"Cookie": {text}, "Set-Cookie": {text}}
		dropLinkCookie(header)
		if _, err := (&http.Request{Header: header}).Cookie(linkCookie); err == nil {
			t.Errorf("the workload would get the token of %q", text)
		}
		confine(header)
		for _, cookie := range (&http.Response{Header: header}).Cookies() {
			if cookie.Domain != "" || cookie.Name == linkCookie {
				t.Errorf("the workload set %v", cookie)
			}
		}
	})
}
