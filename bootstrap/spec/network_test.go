package spec_test

import (
	"strings"
	"testing"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

func TestNetworkProxyAsPeopleWriteIt(t *testing.T) {
	if got, err := spec.ParseNetworkProxy(" HTTP://fleet@Proxy.example.com:3128/\n"); err != nil || got.String() != "http://fleet@proxy.example.com:3128" {
		t.Errorf("got %v, %v", got, err)
	}
	for text, want := range map[string]string{
		"http://fleet:hunter2@proxy.example.com:3128": "proxy_password", "fleet:hunter2@proxy.example.com:3128": "not a proxy's URL",
		"https://proxy.example.com:3128": "plain HTTP", "http://proxy.example.com/proxy.pac": "no path", "http://proxy.example.com": "port",
	} {
		if _, err := spec.ParseNetworkProxy(text); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: got %v", text, err)
		}
	}
	for text, valid := range map[string]bool{
		" Corp.example.com.": true, //nolint:gocritic // as people type it
		".example.com":       true, "*.example.com": true,
		"a.example.com,b.example.com": false, "10.0.0.0/8": false, "*": false, "*example.com": false, "": false,
	} {
		if _, err := spec.ParseNoProxy(text); valid != (err == nil) {
			t.Errorf("%q: got %v", text, err)
		}
	}
}
