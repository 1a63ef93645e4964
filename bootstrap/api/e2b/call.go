//go:build linux

package e2b

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/api/cluster"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/api/guard"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/guest/wire"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/control"
)

const (
	keyHeader     = "X-API-Key"
	accessHeader  = "X-Access-Token"
	trafficHeader = "E2b-Traffic-Access-Token"

	maxCredential = 256
	// maxSettings bounds the body of a REST call, and maxMessage one message of an RPC.
	maxSettings = 1 << 20
	maxMessage  = 16 << 20
)

// A call is a request whose credential the daemon has accepted.
type call struct {
	*Server
	w    http.ResponseWriter
	r    *http.Request
	ctx  context.Context
	auth *control.Auth
	// address is that of the request, or has the ID in its path.
	address
	// tenant is set for a key, and sandbox for a token.
	tenant  control.Tenant
	sandbox control.Sandbox
	// release returns the buffer quota that the last message took.
	release func()
}

// checked puts the check of a route's credential before its handler.
func (s *Server) checked(route Route) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		c := &call{Server: s, w: w, r: r, ctx: r.Context(), release: func() {}}
		defer func() { c.release() }()
		var err error
		if route.Needs == APIKey {
			c.id = r.PathValue("id")
			if err = c.checkKey(); err == nil {
				err = route.serve(c)
			}
		} else {
			c.address, _ = r.Context().Value(addressKey{}).(address)
			if err = c.checkToken(route); err == nil {
				err = route.serve(c)
			}
			err = atSandbox(err)
		}
		if err != nil {
			writeError(w, err)
		}
	})
}

func (c *call) checkKey() error {
	c.auth = &control.Auth{Kind: control.AuthKey, Secret: c.r.Header.Get(keyHeader)}
	switch {
	case c.auth.Secret == "" && c.r.URL.Query().Has("signature"):
		return failf(http.StatusUnauthorized, "this URL does not name its sandbox: signed URLs need wildcard DNS, and E2B_SANDBOX_URL unset")
	case c.auth.Secret == "":
		return failf(http.StatusUnauthorized, "the request has no API key: set E2B_API_KEY, or send %s", keyHeader)
	}
	client, _ := splitHost(c.r.RemoteAddr)
	reply, err := c.login(client, control.OpTenant, "")
	if err == nil && reply.Tenant != nil {
		c.tenant = *reply.Tenant
	}
	return err
}

func (c *call) checkToken(route Route) (err error) {
	c.auth = &control.Auth{Kind: control.AuthAccess, Secret: c.r.Header.Get(accessHeader)}
	switch {
	case route.Needs == TrafficToken:
		c.auth = &control.Auth{Kind: control.AuthTraffic, Secret: cmp.Or(c.r.Header.Get(trafficHeader), tokenForm.FindString(c.auth.Secret), c.browserToken())}
	case c.auth.Secret == "" && route.signedFor != "":
		if c.auth, err = signature(c.r.URL.Query(), route.signedFor, time.Now()); err != nil {
			return err
		}
	}
	// Failures count against the sandbox, since they may come through any peer.
	c.sandbox, err = cluster.One(c.login(c.id, control.OpInfo, c.id))
	if route.Needs == TrafficToken && cluster.ReasonOf(err) == control.ReasonBadToken {
		return failf(http.StatusForbidden, "this port needs the sandbox's traffic token: send it as %s, or open a link that ends with ?%s=TOKEN", trafficHeader, linkParameter)
	}
	return err
}

// login has this host's daemon check the call's credential.
func (c *call) login(source string, op control.Op, target string) (control.Reply, error) {
	credential := target + " " + c.auth.Secret
	if len(c.auth.Secret) > maxCredential {
		return control.Reply{}, failf(http.StatusUnauthorized, "the key or token is too long to be one")
	}
	if c.logins.Blocked(source, credential, time.Now()) {
		// A person may have chosen a weak key, so guessing keys stops here. Nobody can guess
		// a token, and visitors of a sandbox's URL must not lock its owner out, so tokens
		// are still checked, a few at a time.
		var release func()
		if c.auth.Kind != control.AuthKey {
			release = c.doubted.Take(source, 1)
		}
		if release == nil {
			return control.Reply{}, failf(http.StatusTooManyRequests, "too many wrong keys or tokens: try again in a second")
		}
		defer release()
	}
	reply, err := c.node.Local(c.ctx, cluster.Call{Request: control.Request{Op: op, Target: target, Auth: c.auth}})
	if reason := cluster.ReasonOf(err); err == nil || reason == control.ReasonBadKey || reason == control.ReasonBadToken {
		c.logins.Note(source, credential, err == nil, time.Now())
	}
	return reply, err
}

// ask sends a request about the call's sandbox to its host.
func (c *call) ask(request control.Request, task *control.Task) (control.Reply, error) {
	if !cluster.IsID(c.id) { // the daemon would also take a short ID or a name
		return control.Reply{}, cluster.NotFound()
	}
	request.Target, request.Auth = c.id, c.auth
	return c.node.Ask(c.ctx, c.id, cluster.Call{Request: request, Task: task})
}

// guest returns the calls into the sandbox. They wake a sandbox that its owner paused
// only if it was created with autoResume.
func (c *call) guest() wire.Calls {
	return c.guests(control.Request{Target: c.id, Auth: c.auth, Saving: control.Saving{StayPaused: !notesOf(c.sandbox).AutoResume}})
}

// user is whom the request acts as. E2B's default user is the profile's.
func (c *call) user() string {
	name, _, _ := c.r.BasicAuth()
	if c.r.URL.Path == "/files" {
		name = c.r.URL.Query().Get("username") // a URL's signature covers this parameter, but not the headers
	}
	if name == "user" {
		return ""
	}
	return name
}

func (c *call) files() wire.Files { return c.guest().Files(c.user()) }

func (c *call) body() io.ReadCloser { return guard.Body(c.w, c.r, c.Patience) }

// read holds a message of at most limit bytes in memory, until the next read or the
// end of the call. size is -1 if it is not known.
func (c *call) read(from io.Reader, size, limit int64) ([]byte, error) {
	tooLarge := failf(http.StatusRequestEntityTooLarge, "the message is larger than %d MiB", limit>>20)
	if size > limit {
		return nil, tooLarge
	}
	// Small messages are bounded by the number of requests.
	const small = 16 << 10
	data, err := io.ReadAll(io.LimitReader(from, small))
	if err == nil && len(data) == small {
		if size < 0 {
			size = limit
		}
		c.release()
		release := c.buffers.Take(cmp.Or(c.tenant.Name, c.id), int(size))
		if release == nil {
			return nil, failf(http.StatusTooManyRequests, "too many large messages are arriving at once: try again")
		}
		c.release = release
		data, err = io.ReadAll(io.LimitReader(io.MultiReader(bytes.NewReader(data), from), limit+1))
	}
	if int64(len(data)) > limit {
		return nil, tooLarge
	} else if err != nil {
		return nil, failf(http.StatusBadRequest, "read the request: %v", err)
	}
	return data, nil
}

// settings reads the body of a REST call, which may be empty. It refuses a field
// that it does not know, because the client may be counting on its effect.
func (c *call) settings(into any) error {
	data, err := c.read(c.body(), c.r.ContentLength, maxSettings)
	if err != nil {
		return err
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	if err = decoder.Decode(into); err == nil || errors.Is(err, io.EOF) {
		return nil
	}
	if field, unknown := strings.CutPrefix(err.Error(), "json: unknown field "); unknown {
		return unsupported("the setting "+field, "")
	}
	return failf(http.StatusBadRequest, "the request's JSON is not valid: %v", err)
}

func (c *call) answer(status int, value any) error {
	writeJSON(c.w, status, value)
	return nil
}

func writeJSON(w http.ResponseWriter, status int, value any) {
	if value == nil {
		w.WriteHeader(status)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Cache-Control", "no-store")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(value) // the client has left
}
