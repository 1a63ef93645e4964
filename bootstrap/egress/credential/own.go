//go:build linux

package credential

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/catalog"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/layout"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/store"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/policy"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// clean checks an update against the policy, and returns it in canonical form.
func clean(policyName string, update spec.OwnCredentials) (own spec.OwnCredentials, err error) {
	if policyName == "" {
		return own, errors.New("the profile has no egress policy, so its sandboxes send no requests")
	}
	text, err := catalog.Catalog{Dir: layout.Policies}.Get(policyName)
	if err != nil {
		return own, err
	}
	rules, err := policy.Compile(spec.EgressPolicy{Requests: text.Requests})
	if err != nil {
		return own, err
	}
	own.Values = map[string]string{}
	for name, value := range update.Values {
		if used := rules.Credentials(""); !slices.Contains(used, name) {
			return own, fmt.Errorf("the egress policy %q uses no credential of that name, only %q", policyName, used)
		}
		if own.Values[name], err = spec.ParseCredentialValue(value); err != nil {
			return own, fmt.Errorf("%s: %w", name, err)
		}
	}
	if update.Headers != nil {
		own.Headers = map[string]map[string]string{}
	}
	for domain, headers := range update.Headers {
		name, ok := policy.CleanName(domain)
		if !ok || !rules.Inspects(name) {
			return own, fmt.Errorf("%q is not one name in the requests of the egress policy %q, so its headers cannot be set", domain, policyName)
		}
		if own.Headers[name], err = cleanHeaders(headers); err != nil {
			return own, fmt.Errorf("a header for %s: %w", name, err)
		}
	}
	return own, nil
}

func cleanHeaders(headers map[string]string) (map[string]string, error) {
	cleaned := map[string]string{}
	for text, value := range headers {
		name, err := spec.ParseHeaderName(text)
		if err == nil {
			cleaned[name], err = spec.ParseCredentialValue(value)
		}
		if err != nil {
			return nil, err
		}
	}
	return cleaned, nil
}

// groups lists every map of names to secrets in own.
func groups(own spec.OwnCredentials) []map[string]string {
	return append(slices.Collect(maps.Values(own.Headers)), own.Values)
}

func size(own spec.OwnCredentials) (bytes int) {
	for _, group := range groups(own) {
		for name, value := range group {
			bytes += len(name) + len(value)
		}
	}
	return bytes
}

func namesOnly(own spec.OwnCredentials) spec.OwnCredentials {
	names := spec.OwnCredentials{Values: maps.Clone(own.Values), Headers: map[string]map[string]string{}}
	for domain, headers := range own.Headers {
		names.Headers[domain] = maps.Clone(headers)
	}
	for _, group := range groups(names) {
		for name := range group {
			group[name] = ""
		}
	}
	return names
}

// note records which credentials a sandbox has brought, without their values.
type note struct {
	Format int `json:"format"`
	spec.OwnCredentials
}

func noteFile(sandbox string) string {
	return filepath.Join(layout.InspectionRun, "brought", sandbox+".json")
}

func writeNote(sandbox string, own spec.OwnCredentials) error {
	return store.WriteJSON(noteFile(sandbox), note{spec.Format, namesOnly(own)}, 0o644)
}

func brought(sandbox string) (spec.OwnCredentials, error) {
	var n note
	if err := store.ReadJSON(noteFile(sandbox), &n); !errors.Is(err, fs.ErrNotExist) {
		return n.OwnCredentials, err
	}
	return n.OwnCredentials, nil
}
