//go:build linux

package apiservice

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/apicert"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/layout"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/store"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/subject"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// configMode lets the API's process read its keys, and not change them.
const configMode = 0o640

func hostKeyPath() string { return filepath.Join(layout.API(), "host-key.pem") }

// givenKeyPath is named for the certificate, so that a change can be rolled back
// to the previous one, whose key the provider no longer sends.
func givenKeyPath(api spec.API) string {
	return filepath.Join(layout.API(), "given-key-"+spec.Hash(api.Certificate)+".pem")
}

func loadHostKey() (string, *apicert.Identity, error) {
	key, err := os.ReadFile(hostKeyPath())
	if err != nil {
		return "", nil, fmt.Errorf("read the host's key: %w", err)
	}
	identity, err := apicert.Load(string(key))
	return string(key), identity, err
}

// issueAuthority replaces a key that is missing or damaged.
func issueAuthority(query spec.APIQuery) (string, error) {
	_, identity, err := loadHostKey()
	if err != nil {
		key, err := apicert.NewKey()
		if err != nil {
			return "", err
		}
		if err := store.WriteFile(hostKeyPath(), []byte(key), 0o600); err != nil {
			return "", err
		}
		if identity, err = apicert.Load(key); err != nil {
			return "", err
		}
	}
	return identity.Authority(apicert.Scope{Domain: query.Domain, Address: query.Address}, time.Now())
}

// keepGivenKey stores the key that came with a change, and deletes all others but the previous one.
func keepGivenKey(api spec.API, job *subject.Job) error {
	var secrets spec.APISecrets
	if json.Unmarshal(job.Secrets, &secrets) != nil {
		return nil // a rollback has none
	}
	keep := map[string]bool{givenKeyPath(api): true}
	for _, record := range []*spec.Record{job.Previous, job.Renamed} {
		if record != nil {
			previous, _ := spec.Decode[spec.API](*record) // one that cannot be read cannot be rolled back to
			keep[givenKeyPath(previous)] = true
		}
	}
	var problems []error
	stored, _ := filepath.Glob(filepath.Join(layout.API(), "given-key-*"))
	for _, path := range stored {
		if !keep[path] {
			problems = append(problems, store.Remove(path))
		}
	}
	if api.Certificate != "" {
		problems = append(problems, store.WriteFile(givenKeyPath(api), []byte(secrets.PrivateKey), 0o600))
	}
	return errors.Join(problems...)
}

// config is what the API's process should have.
type config struct {
	spec.APIConfig
	identity *apicert.Identity
	self     spec.APIPeer
}

func newConfig(api spec.API) (*config, error) {
	c := &config{APIConfig: spec.APIConfig{Format: spec.Format, API: api}}
	var err error
	if c.HostKey, c.identity, err = loadHostKey(); err != nil {
		return nil, err
	}
	if api.Certificate != "" {
		key, err := os.ReadFile(givenKeyPath(api))
		if err != nil {
			return nil, fmt.Errorf("read the certificate's key: %w", err)
		}
		c.PrivateKey = string(key)
	}
	c.self, err = c.identity.Among(api.Peers)
	return c, err
}

func (c *config) text() []byte {
	text, _ := json.Marshal(c.APIConfig) // plain data
	return text
}

func (c *config) write() error {
	if err := store.WriteFile(layout.APIConfig(), c.text(), configMode); err != nil {
		return err
	}
	return os.Chown(layout.APIConfig(), 0, layout.APIUser)
}

func (c *config) written() bool {
	var stat syscall.Stat_t
	text, err := os.ReadFile(layout.APIConfig())
	return err == nil && bytes.Equal(text, c.text()) && syscall.Stat(layout.APIConfig(), &stat) == nil &&
		stat.Mode&0o777 == configMode && stat.Uid == 0 && stat.Gid == layout.APIUser
}
