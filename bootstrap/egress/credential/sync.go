//go:build linux

package credential

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/catalog"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/inspect"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/layout"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/store"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// callTimeout is how long the proxy has to answer before it counts as stuck.
const callTimeout = 15 * time.Second

func keyFile() string { return filepath.Join(layout.Inspection, "authority.key") }

// load gathers the proxy's Config. Its Key is nil if the host has none yet.
func load(download spec.Download) (inspect.Config, error) {
	config := inspect.Config{Credentials: map[string]inspect.Secret{}, CACertificates: download.CACertificates}
	var err error
	if config.Policies, err = (catalog.Catalog{Dir: layout.Policies}).All(); err != nil {
		return config, err
	}
	maps.DeleteFunc(config.Policies, func(_ string, p spec.EgressPolicy) bool { return len(p.Requests) == 0 })
	for name, p := range config.Policies {
		// Nothing else bears on a name that is in requests.
		config.Policies[name] = spec.EgressPolicy{Audit: p.Audit, Deny: p.Deny, Requests: p.Requests}
		for _, rule := range p.Requests {
			// Without its credential, a rule refuses.
			if secret, err := read(rule.Credential); err == nil {
				config.Credentials[rule.Credential] = secret
			}
		}
	}
	if config.Key, err = os.ReadFile(keyFile()); errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return config, err
}

func loadForPool() (inspect.Config, error) {
	pool, err := store.Pool()
	if err != nil {
		pool = spec.Pool{} // a pool whose record is lost can still be taken apart
	}
	return load(pool.Download)
}

// Sync returns once the proxy follows the host's policies and credentials, and
// sandboxes can find what they are to trust. With no requests, it removes the proxy.
func Sync(ctx context.Context) error {
	config, err := loadForPool()
	if err != nil {
		return err
	}
	return follow(ctx, config)
}

// FollowPool is Sync for a pool's apply, which may bring a new agent, and
// settings that are not yet in the pool's record.
func FollowPool(ctx context.Context, download spec.Download) error {
	if !Installed() {
		return nil
	}
	config, err := load(download)
	if err != nil {
		return err
	}
	return follow(ctx, config)
}

func follow(ctx context.Context, config inspect.Config) error {
	if len(config.Policies) == 0 {
		return uninstall(ctx)
	}
	if _, err := inspect.OpenAuthority(config.Key); err != nil {
		if config.Key, err = inspect.NewKey(); err == nil {
			err = store.WriteFile(keyFile(), config.Key, 0o600)
		}
		if err != nil {
			return spec.Fail("create the host's authority", err, "")
		}
	}
	// Configure the proxy before publishing the setups. That needs no disk space, so a
	// tightened rule takes effect even on a full disk.
	status, err := configure(ctx, &config)
	if stale := err != nil || status.Program != currentProgram(); stale || len(unit().Differences()) > 0 {
		if err := unit().Install(ctx, stale); err != nil {
			return err
		}
		if _, err := configure(ctx, &config); err != nil {
			return spec.Fail("configure "+Unit, err, "Read `journalctl -u "+Unit+"` on the host.")
		}
	}
	return publish(config)
}

func configure(ctx context.Context, config *inspect.Config) (inspect.Status, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	control, err := inspect.Connect(ctx, controlSocket())
	if err != nil {
		return inspect.Status{}, err
	}
	defer control.Close()
	return control.Configure(ctx, config)
}

// currentProgram is the file that the agent's link leads to. Its path holds its digest.
func currentProgram() string {
	path, _ := filepath.EvalSymlinks(layout.Agent)
	return path
}

// Differences says how the host departs from what Sync leaves for a policy that has requests.
func Differences(ctx context.Context, policyName string) []string {
	config, err := loadForPool()
	if err != nil {
		return []string{err.Error()}
	}
	differences := unit().Differences()
	switch status, err := configure(ctx, nil); {
	case err != nil:
		differences = append(differences, Unit+": "+err.Error())
	case status.Config != spec.Hash(config):
		differences = append(differences, Unit+" does not have the host's policies, credentials and authority as they are now")
	case status.Program != currentProgram():
		differences = append(differences, Unit+" runs another version of the agent")
	}
	want, err := setups(config)
	if have, _ := SetupFor(policyName); err != nil || !have.Equal(want[policyName]) {
		differences = append(differences, "the authority that sandboxes trust is missing or has changed")
	}
	for _, rule := range config.Policies[policyName].Requests {
		if _, ok := config.Credentials[rule.Credential]; rule.Credential != "" && !ok {
			return append(differences, "the host does not have its "+spec.Ref{Kind: spec.KindCredential, Name: rule.Credential}.Label())
		}
	}
	return differences
}

// Installed reports whether the host has the proxy, or any part of it.
func Installed() bool {
	_, keyErr := os.Stat(layout.Inspection)
	_, unitErr := os.Stat(filepath.Join(layout.Units, Unit))
	return keyErr == nil || unitErr == nil
}

// uninstall leaves the notes of what running sandboxes have brought, since the proxy may come back.
func uninstall(ctx context.Context) error {
	if !Installed() {
		return nil
	}
	if err := errors.Join(unit().Remove(ctx), publish(inspect.Config{})); err != nil {
		return err
	}
	return errors.Join(store.Remove(controlSocket()), store.Remove(HandoverSocket()), os.RemoveAll(layout.Inspection))
}
