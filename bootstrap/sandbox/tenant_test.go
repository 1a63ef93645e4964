//go:build linux

package sandbox

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/eventlog"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/access"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/layout"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/store"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/control"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/evidence"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

func twoTenants(t *testing.T) *rig {
	r := newRig(t)
	r.profile("of-a", nil)
	r.profile("of-b", nil)
	r.tenant("a", spec.Tenant{Profiles: []string{"of-a"}})
	r.tenant("b", spec.Tenant{Profiles: []string{"of-b"}})
	return r
}

func publicStart(tenant, id string) control.Request {
	return control.Request{Op: control.OpStart, Target: "of-" + tenant, Auth: key(tenant), Public: &control.Public{ID: id}}
}

// Every operation is tried with every name of the other tenant's sandbox and
// profile, and must answer just as for a name that nobody has.
func TestTenantsSeeNothingOfEachOther(t *testing.T) {
	r := twoTenants(t)
	r.profile("of-a", func(p *spec.Profile) { p.Warm = 1 })
	request := publicStart("a", "public-of-a")
	request.Name, request.Labels = "name-of-a", map[string]string{"job": "label-of-a"}
	id := r.create(stranger, request)
	r.await(1, warm)
	r.set(func() { r.egress = []eventlog.Event{{Sandbox: id, Verdict: eventlog.Refused, Name: "refused-of-a"}} })
	_, err := evidence.Host().Create(evidence.Header{ID: id, Name: request.Name, Tenant: "a", Owner: member.UID}, nil)
	r.must(err)

	answer := func(peer access.Caller, request control.Request) string {
		reply, files := r.send(peer, request)
		text, _ := json.Marshal(reply)
		for _, file := range files {
			content, _ := io.ReadAll(file)
			text = append(text, content...)
			file.Close()
		}
		if request.Target == "" {
			return string(text)
		}
		return strings.ReplaceAll(string(text), request.Target, "TARGET")
	}
	for who, outsider := range map[string]struct {
		peer access.Caller
		auth *control.Auth
	}{"group": {bob, nil}, "key": {stranger, key("b")}, "root with a key": {root, key("b")}, "nobody": {stranger, nil}} {
		for op := range operations {
			ask := func(target string) string {
				return answer(outsider.peer, control.Request{Op: op, Target: target, Auth: outsider.auth, Lifetime: time.Minute})
			}
			absent := ask("0123456789ab")
			for _, target := range []string{id, "public-of-a", "name-of-a", "of-a"} {
				if got := ask(target); got != absent {
					t.Errorf("%s by %s of %s:\n%s\nand of what does not exist:\n%s", op, who, target, got, absent)
				}
			}
			if got := ask("") + absent; strings.Contains(got, "of-a") || strings.Contains(got, id) {
				t.Errorf("%s shows this to %s: %s", op, who, got)
			}
		}
	}
	r.denied(member, use(id), control.ReasonNotFound, "")
	r.denied(member, control.Request{Op: control.OpEvidence, Target: id}, control.ReasonNotFound, "")
	r.denied(bob, control.Request{Op: control.OpList, Tenant: "a"}, "", "may act for no tenant")

	// The same requests do show it to the tenant's own callers.
	for op, part := range map[control.Op]string{
		control.OpList: "label-of-a", control.OpInfo: "public-of-a", control.OpEvents: "label-of-a",
		control.OpEvidence: `"tenant":"a"`, control.OpRefusals: "refused-of-a", control.OpTenant: "of-a",
	} {
		if got := answer(amy, control.Request{Op: op, Target: id}); !strings.Contains(got, part) {
			t.Errorf("%s does not show %s to the tenant: %s", op, part, got)
		}
	}
	r.ask(ann, control.Request{Op: control.OpKill, Target: "name-of-a"})
}

func TestOwnerOfANewSandbox(t *testing.T) {
	r := twoTenants(t)
	r.tenant("c", spec.Tenant{Profiles: []string{"of-a"}})
	both := access.Caller{UID: 9, MayRun: true, Groups: []uint32{'a'}}
	asTenant := start("of-a")
	asTenant.Tenant = "c"
	equal(r, "a member's own", r.info(r.create(both, start("of-b"))).Owner, control.Owner{UID: 9})
	equal(r, "a member's for its tenant", r.info(r.create(both, start("of-a"))).Owner, control.Owner{UID: 9, Tenant: "a"})
	equal(r, "root's for a tenant", r.info(r.create(root, asTenant)).Owner, control.Owner{Tenant: "c"})
	both.Groups = append(both.Groups, 'c')
	r.denied(both, start("of-a"), control.ReasonInvalid, "choose one of a, c with --tenant")
	equal(r, "the chosen one", r.info(r.create(both, asTenant)).Tenant, "c")
}

func TestQuotaIsAtomic(t *testing.T) {
	for message, quota := range map[string]spec.Quota{
		"3 sandboxes":       {Sandboxes: new(int64(3))},
		"0.35 CPUs":         {MilliCPUs: new(int64(350))},
		"350 MiB of memory": {MemoryMiB: new(int64(350))},
		"350 MiB of disk":   {DiskMiB: new(int64(350))},
	} {
		t.Run(message, func(t *testing.T) {
			r := twoTenants(t)
			r.profile("of-a", func(p *spec.Profile) { p.Warm = 2 })
			r.tenant("a", spec.Tenant{Profiles: []string{"of-a"}, Quota: quota})
			r.await(2, warm)
			reasons, ids := r.rush(100, ann, func(i int) control.Request {
				if i%2 == 0 {
					return publicStart("a", fmt.Sprint("public", i))
				}
				return start("of-a")
			})
			equal(r, "admitted", len(ids), 3)
			equal(r, "refused", reasons[control.ReasonQuota], 97)
			r.denied(amy, start("of-a"), control.ReasonQuota, `tenant "a" is at its quota of `+message)
			r.create(bob, start("of-b"))
			load := r.load().Tenants["a"]
			equal(r, "running", load.Running, 3)
			equal(r, "usage", load.Usage, spec.Usage{CPUSeconds: 6, MemoryBytes: 3000})

			// The place is free by the time that a caller could know of the end.
			for id := range ids {
				r.supervisor(id).end(control.Done())
				r.create(ann, start("of-a"))
			}
			r.await(0, ending)
			equal(r, "usage with those that ended", r.load().Tenants["a"].Usage, spec.Usage{CPUSeconds: 12, MemoryBytes: 3000})
		})
	}
}

func TestRepeatedStartMakesOneSandbox(t *testing.T) {
	r := twoTenants(t)
	repeat := func(tenant string) func(int) control.Request {
		return func(i int) control.Request {
			request := publicStart(tenant, fmt.Sprint("public-", tenant, i))
			request.Public.IdempotencyKey = "once"
			return request
		}
	}
	r.boots.Lock()
	go func() {
		r.await(1, starting)
		r.boots.Unlock()
	}()
	_, ids := r.rush(50, stranger, repeat("a"))
	equal(r, "sandboxes", len(ids), 1)
	r.ask(root, control.Request{Op: control.OpDrain})
	r.restart()
	equal(r, "the same on a drained host, after a restart", ids[r.create(stranger, repeat("a")(99))], true)
	r.ask(root, control.Request{Op: control.OpUndrain})
	equal(r, "the same for another tenant", ids[r.create(stranger, repeat("b")(0))], false)
}

func TestTokens(t *testing.T) {
	r := twoTenants(t)
	id := r.create(stranger, publicStart("a", "one"))
	r.create(stranger, publicStart("a", "two"))
	tokensOf := func(target string) control.Tokens {
		return *r.ask(stranger, control.Request{Op: control.OpInfo, Target: target, Auth: key("a")}).Sandboxes[0].Tokens
	}
	tokens, others := tokensOf("one"), tokensOf("two")
	r.restart()
	equal(r, "the tokens after a restart", tokensOf("one"), tokens)
	with := func(op control.Op, target string, kind control.AuthKind, secret string) control.Request {
		return control.Request{Op: op, Target: target, Auth: &control.Auth{Kind: kind, Secret: secret, Before: "/file:", After: ":9"}}
	}
	for _, good := range []control.Auth{
		{Kind: control.AuthAccess, Secret: tokens.Access}, {Kind: control.AuthTraffic, Secret: tokens.Traffic},
		{Kind: control.AuthTraffic, Secret: tokens.Access}, {Kind: control.AuthSignature, Secret: spec.KeyDigest("/file:" + tokens.Access + ":9")},
	} {
		r.ask(stranger, with(control.OpUse, "one", good.Kind, good.Secret))
		orders := r.supervisor(id).received(control.OrderServe)
		equal(r, "what the supervisor is told", orders[len(orders)-1].Caller.Via, good.Kind)
		equal(r, "tokens shown to a token", r.ask(stranger, with(control.OpInfo, "one", good.Kind, good.Secret)).Sandboxes[0].Tokens, nil)
		r.denied(root, with(control.OpUse, "two", good.Kind, good.Secret), control.ReasonBadToken, "")
		r.denied(root, with(control.OpUse, id, good.Kind, good.Secret), control.ReasonNotFound, "")
		for op := range operations {
			if op != control.OpUse && op != control.OpInfo {
				r.denied(root, with(op, "one", good.Kind, good.Secret), control.ReasonBadToken, "")
			}
		}
		for _, wrong := range []string{"", others.Access, "key-a"} {
			r.denied(stranger, with(control.OpUse, "one", good.Kind, wrong), control.ReasonBadToken, "")
		}
	}
	r.denied(stranger, with(control.OpUse, "one", control.AuthAccess, tokens.Traffic), control.ReasonBadToken, "")
	r.denied(stranger, with(control.OpList, "", control.AuthKey, ""), control.ReasonBadKey, "")

	r.tenant("a", spec.Tenant{Profiles: []string{"of-a"}, PublicPorts: true})
	private := publicStart("a", "private")
	private.Public.PrivatePorts = true
	r.create(stranger, private)
	r.ask(stranger, with(control.OpUse, "one", control.AuthTraffic, ""))
	r.denied(stranger, with(control.OpUse, "one", control.AuthAccess, ""), control.ReasonBadToken, "")
	r.denied(stranger, with(control.OpUse, "private", control.AuthTraffic, ""), control.ReasonBadToken, "")

	shown, _ := json.Marshal([]any{
		r.ask(root, control.Request{Op: control.OpList}), r.ask(stranger, control.Request{Op: control.OpList, Auth: key("a")}), r.info(id),
		r.lines(root, control.Request{Op: control.OpEvents}), r.supervisor(id).received(control.OrderServe),
	})
	for _, secret := range []string{tokens.Access, tokens.Traffic, "key-a"} {
		equal(r, "a secret is shown", strings.Contains(string(shown), secret), false)
	}
}

func TestRemovalsTakeEffectAtOnce(t *testing.T) {
	r := twoTenants(t)
	r.tenant("a", spec.Tenant{Profiles: []string{"of-a", "of-b"}})
	kept, revoked, other := r.create(stranger, publicStart("a", "one")), r.create(ann, start("of-b")), r.create(bob, start("of-b"))
	r.await(3, running)
	_, files := r.send(stranger, control.Request{Op: control.OpEvents, Auth: key("a"), Follow: true})
	defer files[0].Close()
	followed := bufio.NewScanner(files[0])
	equal(r, "the stream has the first start", followed.Scan(), true)
	equal(r, "the stream has the second start", followed.Scan(), true)

	r.tenant("a", spec.Tenant{Profiles: []string{"of-a"}, Keys: []string{spec.KeyDigest("key-new")}})
	r.denied(stranger, control.Request{Op: control.OpList, Auth: key("a")}, control.ReasonBadKey, "")
	r.denied(ann, start("of-b"), control.ReasonNoProfile, "may use: of-a.")
	r.await(2, running)
	r.denied(ann, use(revoked), control.ReasonEnded, "may no longer use")
	r.ask(stranger, control.Request{Op: control.OpUse, Target: kept, Auth: key("new")})
	equal(r, "the removed key's stream goes on", followed.Scan(), false)

	r.tenant("b", spec.Tenant{Profiles: []string{"of-b"}, Keys: []string{spec.KeyDigest("key-new")}})
	r.denied(stranger, control.Request{Op: control.OpList, Auth: key("new")}, control.ReasonBadKey, "")

	r.must(os.WriteFile(filepath.Join(layout.Records, "tenant.b.json"), []byte("{damaged"), 0o600))
	r.must(store.Forget(spec.Record{Ref: spec.Ref{Kind: spec.KindTenant, Name: "a"}}))
	equal(r, "exit code", r.denied(ann, use(kept), "", "not allowed").ExitCode, control.ExitDenied)
	r.d.endRevoked(r.ctx)
	equal(r, "the sandbox of the tenant whose record is damaged", r.await(1, running)[0], other)
}
