//go:build linux

package apiservice

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/apicert"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/guest/wire"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/store"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// proofToken marks the record of the tenant that a proof acts as. Its key is only
// in this process's memory, so a record that a crash leaves lets nobody in.
const proofToken = "api-proof"

// prove does what a client would, through the listener: it creates a sandbox, runs
// a command and kills the sandbox. A host with no profile or no room can prove only
// that its daemon answers, and unproved then says so: a change of certificate must
// not fail because the host is busy.
func (c *config) prove(ctx context.Context) (unproved string, err error) {
	profile, key := c.proofProfile(), spec.NewKey()
	tenant, _ := json.Marshal(spec.Tenant{Profiles: []string{profile}, Keys: []string{spec.KeyDigest(key)}})
	name := proofToken + "-" + strings.ToLower(rand.Text()[:8])
	if err := store.Save(spec.Record{Ref: spec.Ref{Kind: spec.KindTenant, Name: name, Hash: proofToken}, Token: proofToken, Spec: tenant}); err != nil {
		return "", err
	}
	defer func() { err = errors.Join(err, forgetProofTenants()) }()
	caller, err := c.newCaller()
	if err != nil {
		return "", err
	}
	asTenant := http.Header{"X-Api-Key": {key}}
	if profile == "" {
		_, _, err := caller.do(ctx, "GET /sandboxes/"+c.self.Tag()+strings.Repeat("0", 32), asTenant, nil, http.StatusNotFound)
		return "the host had no profile yet: set default_profile to have one in place first", err
	}
	settings, _ := json.Marshal(map[string]string{"templateID": profile})
	status, answer, err := caller.do(ctx, "POST /v2/sandboxes", asTenant, settings, http.StatusCreated)
	if status == http.StatusServiceUnavailable && bytes.Contains(answer, []byte("no host took the sandbox")) {
		return "the host was full or draining", nil
	} else if err != nil {
		return "", err
	}
	var sandbox struct{ SandboxID, EnvdAccessToken string }
	if err := json.Unmarshal(answer, &sandbox); err != nil {
		return "", err
	}
	runErr := caller.runProbe(ctx, sandbox.SandboxID, sandbox.EnvdAccessToken)
	_, _, killErr := caller.do(ctx, "DELETE /sandboxes/"+sandbox.SandboxID, asTenant, nil, http.StatusNoContent)
	return "", cmp.Or(runErr, killErr)
}

// proofProfile prefers the default profile, and is "" if the host has none at all.
func (c *config) proofProfile() string {
	profiles, _ := store.Records(spec.KindProfile)
	if len(profiles) == 0 {
		return ""
	}
	return profiles[max(0, slices.IndexFunc(profiles, func(r spec.Record) bool { return r.Name == c.DefaultProfile }))].Name
}

func forgetProofTenants() error {
	tenants, err := store.Records(spec.KindTenant)
	for _, tenant := range tenants {
		if tenant.Token == proofToken {
			err = errors.Join(err, store.Forget(tenant))
		}
	}
	return err
}

// A caller is a client of this host's API that verifies its certificate.
type caller struct {
	client   *http.Client
	endpoint string
}

func (c *config) newCaller() (caller, error) {
	trusted := c.Certificate
	if trusted == "" {
		var err error
		if trusted, err = c.identity.Authority(apicert.Scope{Domain: c.Domain, Address: c.self.Address}, time.Now()); err != nil {
			return caller{}, err
		}
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(trusted))
	return caller{client(&tls.Config{RootCAs: roots, ServerName: "api." + c.Domain}), c.local()}, nil
}

// do fails unless the answer has the wanted status.
func (c caller) do(ctx context.Context, line string, header http.Header, body []byte, want int) (int, []byte, error) {
	method, path, _ := strings.Cut(line, " ")
	request, err := http.NewRequestWithContext(ctx, method, "https://"+c.endpoint+path, bytes.NewReader(body))
	if err != nil {
		return 0, nil, err
	}
	request.Header = header
	response, err := c.client.Do(request)
	if err != nil {
		return 0, nil, err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(io.LimitReader(response.Body, 64<<10))
	if err == nil && response.StatusCode != want {
		err = fmt.Errorf("%s answered %d: %s", line, response.StatusCode, spec.Printable(string(answer)))
	}
	return response.StatusCode, answer, err
}

// runProbe runs the init's self-test, which needs no program in the image.
func (c caller) runProbe(ctx context.Context, id, token string) error {
	message := fmt.Appendf(nil, `{"process":{"cmd":%q,"args":[%q]},"stdin":false}`, wire.InitPath, wire.ToolProbe)
	header := http.Header{"Content-Type": {"application/connect+json"}, "E2b-Sandbox-Id": {id}, "X-Access-Token": {token}}
	envelope := append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(message))), message...)
	_, events, err := c.do(ctx, "POST /process.Process/Start", header, envelope, http.StatusOK)
	if err == nil && !bytes.Contains(events, []byte(`"end":{"exitCode":0,`)) {
		return fmt.Errorf("the command did not succeed: %s", spec.Printable(string(events)))
	}
	return err
}
