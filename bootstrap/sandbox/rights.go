//go:build linux

package sandbox

import (
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/access"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/store"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/control"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// A call is one request, with who sent it and what they may do.
type call struct {
	control.Request
	conn control.Conn
	peer access.Caller
	rights
}

func (c *call) answer(reply control.Reply, fds ...int) error {
	if reply.Result == nil {
		reply.Result = control.Done()
	}
	c.conn.Answer(reply, fds...)
	return nil
}

// rights say what a caller may see and touch. They are read from the records
// for each request, so a right that an apply takes away ends at once.
type rights struct {
	who control.Caller
	// member is for root and access.group, who may use every profile and own
	// sandboxes as Unix users. root may also touch everyone else's.
	member, root bool
	// tenants are those that the caller acts for.
	tenants map[string]spec.Tenant
	// only is the one sandbox that a token is good for.
	only *tracked
}

func (r rights) mayTouch(owner control.Owner) bool {
	if _, ok := r.tenants[owner.Tenant]; ok || r.root {
		return true
	}
	return r.member && owner.Is(control.Owner{UID: r.who.UID})
}

// covers says whether r has every right of other.
func (r rights) covers(other rights) bool {
	for name := range other.tenants {
		if _, ok := r.tenants[name]; !ok {
			return false
		}
	}
	return r.member || !other.member
}

func (r rights) mayUse(profile string) bool { return r.member || len(r.tenantsWith(profile)) > 0 }

func (r rights) tenantsWith(profile string) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(r.tenants)), func(name string) bool {
		return !slices.Contains(r.tenants[name].Profiles, profile)
	})
}

// ownerFor says who would own a sandbox of a profile that the caller may use. A
// tenant comes before the Unix user, so that its quota counts.
func (r rights) ownerFor(profile string) (control.Owner, error) {
	owner := control.Owner{UID: r.who.UID}
	switch tenants := r.tenantsWith(profile); len(tenants) {
	case 0:
	case 1:
		owner.Tenant = tenants[0]
	default:
		return owner, invalid("several of your tenants have the profile %q: choose one of %s with --tenant", profile, strings.Join(tenants, ", "))
	}
	return owner, nil
}

func (d *Daemon) authorize(c *call) (rights, error) {
	switch {
	case c.Auth == nil:
		return authorizeUser(c.peer, c.Tenant)
	case c.Auth.Kind == control.AuthKey:
		return authorizeKey(c.peer, c.Auth.Secret)
	case c.Op == control.OpUse || c.Op == control.OpInfo:
		return d.authorizeToken(c.peer, *c.Auth, c.Target)
	default:
		return rights{}, denial(control.ReasonBadToken, "a sandbox's token does not allow this: use the API key")
	}
}

// authorizeUser narrows the caller's rights to one tenant, if it names one.
func authorizeUser(peer access.Caller, named string) (rights, error) {
	r := rights{who: control.Caller{UID: peer.UID}}
	if named == "" {
		if r.member, r.root = peer.MayRun, peer.UID == 0; r.root {
			return r, nil
		}
	}
	var err error
	r.tenants, err = readTenants(func(record spec.Record, _ spec.Tenant) bool {
		return (named == "" || named == record.Name) && (peer.UID == 0 || peer.InGroup(record.Outputs[access.OutputGroup]))
	})
	switch {
	case err != nil || r.member || len(r.tenants) > 0:
		return r, err
	case named != "":
		return r, spec.Fail("check access", fmt.Errorf("user %d may act for no tenant %q on this host", peer.UID, named),
			"Check the name, or join the tenant's group and log in again.").With(spec.Denied)
	default:
		return r, peer.Refusal()
	}
}

// authorizeKey refuses a key that two tenants have, since it names no owner.
func authorizeKey(peer access.Caller, key string) (rights, error) {
	tenants, err := readTenants(func(_ spec.Record, tenant spec.Tenant) bool { return tenant.HasKey(key) })
	if err == nil && len(tenants) != 1 {
		err = denial(control.ReasonBadKey, "the API key is not valid")
	}
	return rights{who: control.Caller{UID: peer.UID, Via: control.AuthKey}, tenants: tenants}, err
}

// authorizeToken takes only the public ID, because with public ports it is the
// one secret, and the short ID and the name can be guessed.
func (d *Daemon) authorizeToken(peer access.Caller, auth control.Auth, publicID string) (rights, error) {
	d.mu.Lock()
	t := d.byPublicIDLocked(publicID)
	var claim *control.Claim
	var tokens control.Tokens
	if t != nil {
		claim, tokens = t.Claim, t.Tokens
	}
	d.mu.Unlock()
	if t == nil {
		return rights{}, notFound(publicID)
	}
	tenant, err := readTenant(claim.Tenant)
	if err != nil || !slices.Contains(tenant.Profiles, t.Recipe.Name) {
		return rights{}, notFound(publicID)
	}
	if !accepts(tokens, auth, tenant.PublicPorts && !claim.Public.PrivatePorts) {
		return rights{}, denial(control.ReasonBadToken, "the token is not valid for this sandbox")
	}
	return rights{who: control.Caller{UID: peer.UID, Via: auth.Kind}, only: t}, nil
}

func accepts(tokens control.Tokens, auth control.Auth, publicPorts bool) bool {
	is := func(secret string) bool {
		return tokens.Access != "" && subtle.ConstantTimeCompare([]byte(auth.Secret), []byte(secret)) == 1
	}
	switch auth.Kind {
	case control.AuthAccess:
		return is(tokens.Access)
	case control.AuthTraffic:
		return publicPorts || is(tokens.Traffic) || is(tokens.Access)
	case control.AuthSignature:
		sum := sha256.Sum256([]byte(auth.Before + tokens.Access + auth.After))
		return is(hex.EncodeToString(sum[:]))
	default:
		return false
	}
}

func newTokens() control.Tokens {
	token := func() string { return strings.ToLower(rand.Text() + rand.Text()) }
	return control.Tokens{Access: token(), Traffic: token()}
}

func readTenant(name string) (spec.Tenant, error) {
	record, err := store.Record(spec.KindTenant, name)
	if err != nil {
		return spec.Tenant{}, err
	}
	return spec.Decode[spec.Tenant](record)
}

// readTenants leaves out a tenant whose spec cannot be read, which then has no rights.
func readTenants(wanted func(spec.Record, spec.Tenant) bool) (map[string]spec.Tenant, error) {
	records, err := store.Records(spec.KindTenant)
	tenants := map[string]spec.Tenant{}
	for _, record := range records {
		if tenant, err := spec.Decode[spec.Tenant](record); err == nil && wanted(record, tenant) {
			tenants[record.Name] = tenant
		}
	}
	return tenants, err
}

func needsRoot(c *call) error {
	if c.root {
		return nil
	}
	return spec.Fail("check access", errors.New("this needs root"), "Use sudo.").With(spec.Denied)
}
