//go:build linux

package credential

import (
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/catalog"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/inspect"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/layout"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/store"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
	"github.com/sandfleet/terraform-provider-sandfleet/test/layouttest"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// These samples are as hosts hold them. Never change one.
func TestStoredFormatsOpen(t *testing.T) {
	layouttest.Root(t)
	for path, sample := range map[string]string{
		valueFile("git"):   `{"format":1,"basic_user":"agent","env":"GIT_TOKEN","version":"1","value":"sample","sum":"36e8035a35679e9b74651bd0086368fd"}`,
		setupFile("agent"): `{"format":1,"authority":"PEM","placeholders":{"GIT_TOKEN":"sandfleet-placeholder-git"}}`,
		noteFile("box"):    `{"format":1,"values":{"git":""},"headers":{"a.example.com":{"X-Job":""}}}`,
	} {
		check(t, store.WriteFile(path, []byte(sample), 0o600))
	}
	if secret, err := read("git"); err != nil || secret.Value != "sample" || *secret.BasicUser != "agent" {
		t.Errorf("the credential is %+v, %v", secret, err)
	}
	if setup, err := SetupFor("agent"); err != nil || setup.Authority != "PEM" || len(setup.Placeholders) != 1 {
		t.Errorf("the setup is %+v, %v", setup, err)
	}
	if own, err := brought("box"); err != nil || len(own.Values) != 1 || len(own.Headers["a.example.com"]) != 1 {
		t.Errorf("the note is %+v, %v", own, err)
	}
}

func withPolicy(t *testing.T) {
	t.Helper()
	layouttest.Root(t)
	check(t, catalog.Catalog{Dir: layout.Policies}.Save("agent", spec.EgressPolicy{Requests: []spec.RequestRule{
		{Domains: []string{"*.example.com"}, Methods: []string{"GET"}, Paths: []string{"/**"}, Credential: "git"},
	}}))
}

func headers(domain string, pairs ...string) spec.OwnCredentials {
	set := map[string]string{}
	for i := 0; i < len(pairs); i += 2 {
		set[pairs[i]] = pairs[i+1]
	}
	return spec.OwnCredentials{Headers: map[string]map[string]string{domain: set}}
}

func TestFaultsInOwnCredentialsNeverQuoteThem(t *testing.T) {
	withPolicy(t)
	const secret = "s3cr3t"
	long := strings.Repeat(secret, spec.MaxCredential/len(secret))
	for want, own := range map[string]spec.OwnCredentials{
		"uses no credential of that name": {Values: map[string]string{secret: "x"}},
		"line break":                      {Values: map[string]string{"git": secret + "\r\nX-Other: 1"}},
		"invisible character":             {Values: map[string]string{"git": secret + "\u200b"}},
		"is empty":                        {Values: map[string]string{"git": "\n"}},
		"longer than":                     {Values: map[string]string{"git": long + secret}},
		`"example.net" is not one name`:   headers("example.net", "X-Key", secret),
		`"*.example.com" is not one name`: headers("*.example.com", "X-Key", secret),
		"not the name of a header":        headers("a.example.com", "X-Key: "+secret, "x"),
		"Host decides":                    headers("a.example.com", "host", secret),
		"bytes in all":                    headers("a.example.com", "A", long, "B", long, "C", long, "D", long, "E", long),
	} {
		err := (&Lease{Sandbox: "box", Policy: "agent"}).Update(t.Context(), own)
		if !errors.Is(err, ErrInvalid) || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), secret) {
			t.Errorf("got %.200v; want %s", err, want)
		}
	}
}

func TestLeaseStoresOnlyNames(t *testing.T) {
	withPolicy(t)
	handovers, err := listen(HandoverSocket(), os.Getuid())
	check(t, err)
	defer handovers.Close()
	control, err := listen(controlSocket(), os.Getuid())
	check(t, err)
	defer control.Close()
	key, err := inspect.NewKey()
	check(t, err)
	proxy := &inspect.Proxy{Brought: brought}
	check(t, proxy.Configure(inspect.Config{Key: key}))
	go func() { _ = proxy.Serve(handovers, control) }()

	lease := &Lease{Sandbox: "box", Policy: "agent"}
	defer lease.Close()
	assertNote := func(sandbox, want string) {
		t.Helper()
		if got, _ := os.ReadFile(noteFile(sandbox)); string(got) != want {
			t.Errorf("the note is %s, want %s", got, want)
		}
	}
	check(t, lease.Update(t.Context(), spec.OwnCredentials{Values: map[string]string{"git": "one\n"}}))
	check(t, lease.Update(t.Context(), headers("A.example.com", "x-job", "two")))
	const both = `{"format":1,"values":{"git":""},"headers":{"a.example.com":{"X-Job":""}}}`
	assertNote("box", both)
	check(t, (&Lease{Sandbox: "clone", Policy: "agent"}).MarkLost(lease.Names()))
	assertNote("clone", both)
	check(t, lease.Update(t.Context(), spec.OwnCredentials{Headers: map[string]map[string]string{}}))
	assertNote("box", `{"format":1,"values":{"git":""},"headers":{}}`)
	check(t, Forget("box"))
	assertNote("box", "")
}
