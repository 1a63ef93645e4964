//go:build linux

package sandbox

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/access"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/store"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/control"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/ledger"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
	"github.com/sandfleet/terraform-provider-sandfleet/test/layouttest"
)

// The callers. ann and amy are in the group of tenant "a", and bob in that of "b".
var (
	root     = access.Caller{MayRun: true}
	member   = access.Caller{UID: 1, MayRun: true}
	ann      = access.Caller{UID: 2, Groups: []uint32{'a'}}
	amy      = access.Caller{UID: 3, Groups: []uint32{'a'}}
	bob      = access.Caller{UID: 4, Groups: []uint32{'b'}}
	stranger = access.Caller{UID: 5}
)

// A rig is a daemon on a fake host with memory for ten sandboxes of smallProfile.
type rig struct {
	*testing.T
	*fakeHost
	d    *Daemon
	ctx  context.Context
	stop func()
}

func smallProfile() spec.Profile {
	return spec.Profile{Limits: spec.Limits{Shape: spec.Shape{MilliCPUs: 100, MemoryMiB: 100, DiskMiB: 100}, PIDs: 100, MaxLifetime: time.Hour}}
}

func newRig(t *testing.T) *rig {
	layouttest.Root(t)
	r := &rig{T: t, fakeHost: &fakeHost{supervisors: map[ledger.ID]*fakeSupervisor{}, measures: measures{
		shape: spec.Shape{MilliCPUs: 4000, MemoryMiB: 1000, DiskMiB: 100_000}, freeDiskMiB: 50_000,
		scarce: spec.Scarcity{What: "space in /run", Sandboxes: 1000}, links: 1000,
	}}}
	r.save(spec.KindPool, "pool", spec.Pool{}, spec.Result{})
	r.startDaemon()
	t.Cleanup(func() {
		r.stop()
		var left []*fakeSupervisor
		r.set(func() { left = slices.Collect(maps.Values(r.supervisors)) })
		for _, s := range left {
			s.crash()
		}
		r.writers.Wait()
	})
	return r
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) startDaemon() {
	ctx, cancel := context.WithCancel(context.Background())
	d, err := listen(ctx, r.fakeHost)
	r.must(err)
	served := make(chan error, 1)
	go func() { served <- d.Serve(ctx) }()
	r.d, r.ctx, r.stop = d, ctx, sync.OnceFunc(func() {
		cancel()
		r.must(<-served)
	})
}

func (r *rig) restart() {
	r.stop()
	r.startDaemon()
}

func (r *rig) save(kind spec.Kind, name string, value any, result spec.Result) {
	data, err := json.Marshal(value)
	r.must(errors.Join(err, store.Save(spec.Record{Ref: spec.Ref{Kind: kind, Name: name}, Spec: data, Result: result})))
}

func (r *rig) profile(name string, change func(*spec.Profile)) {
	profile := smallProfile()
	if change != nil {
		change(&profile)
	}
	r.profileWith(name, profile, ledger.Parts{})
}

func (r *rig) profileWith(name string, profile spec.Profile, parts ledger.Parts) {
	parts.Proved = time.Now()
	notes, err := json.Marshal(parts)
	r.must(err)
	r.save(spec.KindProfile, name, profile, spec.Result{Notes: notes, Uses: parts.Bundles()})
}

// tenant saves one whose key is "key-NAME", and whose group has its letter's number.
func (r *rig) tenant(name string, tenant spec.Tenant) {
	if tenant.Keys == nil {
		tenant.Keys = []string{spec.KeyDigest("key-" + name)}
	}
	r.save(spec.KindTenant, name, tenant, spec.Result{Outputs: map[string]string{access.OutputGroup: strconv.Itoa(int(name[0]))}})
}

func key(tenant string) *control.Auth {
	return &control.Auth{Kind: control.AuthKey, Secret: "key-" + tenant}
}

// send may be called from any goroutine.
func (r *rig) send(peer access.Caller, request control.Request) (control.Reply, []*os.File) {
	ours, theirs, err := control.Pair()
	if err != nil {
		return control.Reply{Result: control.ResultOf(err)}, nil
	}
	defer ours.Close()
	r.peers.Store(net.Conn(theirs.UnixConn), peer)
	r.d.background.Go(func() {
		defer theirs.Close()
		r.d.handle(r.ctx, theirs)
	})
	request.Format = request.OldestFormat()
	var reply control.Reply
	err = ours.Send(request)
	files, receiveErr := ours.ReceiveFiles(&reply)
	if err := errors.Join(err, receiveErr); err != nil {
		reply.Result = control.ResultOf(err)
	}
	return reply, files
}

// ask returns the reply to a request that must succeed.
func (r *rig) ask(peer access.Caller, request control.Request) control.Reply {
	r.Helper()
	reply, _ := r.send(peer, request)
	if err := reply.Result.Err(); err != nil {
		r.Fatalf("%+v: %v", request, err)
	}
	return reply
}

func start(profile string) control.Request {
	return control.Request{Op: control.OpStart, Target: profile}
}

func (r *rig) create(peer access.Caller, request control.Request) string {
	r.Helper()
	return r.ask(peer, request).Result.ID
}

func (r *rig) info(id string) control.Sandbox {
	r.Helper()
	return r.ask(root, control.Request{Op: control.OpInfo, Target: id}).Sandboxes[0]
}

// denied checks the reason and a part of the message of a request that must fail.
func (r *rig) denied(peer access.Caller, request control.Request, reason control.Reason, part string) control.Result {
	r.Helper()
	reply, _ := r.send(peer, request)
	if got := reply.Result; got.ExitCode == 0 || got.Reason != reason || !strings.Contains(got.Message, part) {
		r.Errorf("%+v: got %+v, want the reason %q and %q", request, *got, reason, part)
	}
	return *reply.Result
}

// rush sends many requests at once, and counts the answers by reason.
func (r *rig) rush(n int, peer access.Caller, request func(i int) control.Request) (reasons map[control.Reason]int, ids map[string]bool) {
	results := make([]*control.Result, n)
	var callers sync.WaitGroup
	for i := range n {
		callers.Go(func() {
			reply, _ := r.send(peer, request(i))
			results[i] = reply.Result
		})
	}
	callers.Wait()
	reasons, ids = map[control.Reason]int{}, map[string]bool{}
	for _, result := range results {
		if reasons[result.Reason]++; result.ExitCode == 0 {
			ids[result.ID] = true
		} else if result.ExitCode != control.ExitRefused {
			r.Errorf("a caller got %+v", *result)
		}
	}
	return reasons, ids
}

// lines returns the whole of a stream.
func (r *rig) lines(peer access.Caller, request control.Request) string {
	r.Helper()
	reply, files := r.send(peer, request)
	r.must(reply.Result.Err())
	defer files[0].Close()
	text, err := io.ReadAll(files[0])
	r.must(err)
	return string(text)
}

func (r *rig) load() spec.Load {
	r.Helper()
	load, err := r.d.Load(r.ctx)
	r.must(err)
	return load
}

func (r *rig) eventually(what string, done func() bool) {
	r.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			r.Fatalf("never happened: %s", what)
		}
	}
}

// await waits until exactly n sandboxes are in a state, and returns their IDs.
func (r *rig) await(n int, in state) (ids []string) {
	r.Helper()
	r.eventually(strconv.Itoa(n)+" "+string(in), func() bool {
		r.d.mu.Lock()
		defer r.d.mu.Unlock()
		ids = nil
		for _, t := range r.d.roster.where(func(t *tracked) bool { return t.state == in }) {
			ids = append(ids, string(t.ID))
		}
		return len(ids) == n
	})
	return ids
}

func equal[T comparable](r *rig, what string, got, want T) {
	r.Helper()
	if got != want {
		r.Errorf("%s: got %v, want %v", what, got, want)
	}
}
