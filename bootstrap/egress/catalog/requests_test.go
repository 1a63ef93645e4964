//go:build linux

package catalog_test

import (
	"os"
	"strings"
	"testing"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/catalog"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// The first release leaves out a policy whose format is above 1. Given format 1,
// it would ignore requests, and pass their names by the allow rules.
func TestOnlyAPolicyWithRequestsIsClosedToTheFirstRelease(t *testing.T) {
	c := catalog.Catalog{Dir: t.TempDir()}
	for want, p := range map[string]spec.EgressPolicy{
		`{"format":1}`: {},
		`{"format":2,"requests":[{"domains":["a.example.com"],"methods":["GET"],"paths":["/"],"credential":"git"}]}`: {
			Requests: []spec.RequestRule{{Domains: []string{"a.example.com"}, Methods: []string{"GET"}, Paths: []string{"/"}, Credential: "git"}},
		},
	} {
		if err := c.Save("p", p); err != nil {
			t.Fatal(err)
		}
		stored, _ := os.ReadFile(c.Dir + "/p.json")
		if got, err := c.Get("p"); strings.TrimSpace(string(stored)) != want || spec.Hash(got) != spec.Hash(p) {
			t.Errorf("stored %s, and read %+v, %v", stored, got, err)
		}
	}
}
