//go:build linux

package credential

import (
	"errors"
	"io/fs"
	"maps"
	"path/filepath"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/inspect"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/layout"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/store"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/policy"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// Setup is what a sandbox needs under a policy with requests. It holds no secret.
type Setup struct {
	Format int `json:"format"`
	// Authority is the certificate to trust, as PEM.
	Authority string `json:"authority"`
	// Placeholders are variables, for programs that refuse to run without a key.
	Placeholders map[string]string `json:"placeholders,omitempty"`
}

// Equal reports whether two setups give a sandbox the same.
func (s Setup) Equal(other Setup) bool {
	return s.Authority == other.Authority && maps.Equal(s.Placeholders, other.Placeholders)
}

func setupDir() string             { return filepath.Join(layout.Inspection, "policies") }
func setupFile(name string) string { return filepath.Join(setupDir(), name+".json") }

// SetupFor returns the zero Setup for a policy without requests.
func SetupFor(policyName string) (Setup, error) {
	var s Setup
	err := store.ReadJSON(setupFile(policyName), &s)
	if errors.Is(err, fs.ErrNotExist) {
		return s, nil
	} else if err == nil && s.Format > spec.Format {
		return Setup{}, spec.NewerFormat(s.Format)
	}
	return s, err
}

func setups(config inspect.Config) (map[string]Setup, error) {
	all := map[string]Setup{}
	for name, text := range config.Policies {
		authority, err := inspect.OpenAuthority(config.Key)
		if err != nil {
			return nil, err
		}
		rules, err := policy.Compile(spec.EgressPolicy{Requests: text.Requests})
		if err != nil {
			return nil, err
		}
		s := Setup{Format: spec.Format, Placeholders: map[string]string{}}
		if s.Authority, err = authority.Certificate(rules.InspectedDomains()); err != nil {
			return nil, err
		}
		for _, credential := range rules.Credentials("") {
			if variable := config.Credentials[credential].Env; variable != "" {
				s.Placeholders[variable] = "sandfleet-placeholder-" + credential
			}
		}
		all[name] = s
	}
	return all, nil
}

// publish leaves a Setup for each policy of config, and for no other.
func publish(config inspect.Config) error {
	want, err := setups(config)
	if err != nil {
		return err
	}
	published, err := namesIn(setupDir())
	for _, name := range published {
		if _, wanted := want[name]; !wanted {
			err = errors.Join(err, store.Remove(setupFile(name)))
		}
	}
	for name, s := range want {
		if have, _ := SetupFor(name); !have.Equal(s) {
			err = errors.Join(err, store.WriteJSON(setupFile(name), s, 0o644))
		}
	}
	return errors.Join(err, updateBundles(want))
}
