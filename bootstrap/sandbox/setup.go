//go:build linux

package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/guest/wire"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/layout"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/store"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/control"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/ledger"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// RunSetup runs a profile's setup in a trial sandbox, and returns the bundle that
// holds the resulting files. It runs nothing if the host has them already.
func RunSetup(ctx context.Context, recipe ledger.Recipe, progress func(format string, args ...any)) (string, error) {
	profile, setup := &recipe.Profile, *recipe.Profile.Setup
	dir := bundleOf("setup", recipe, setup.Run, setup.User)
	profile.Service, profile.Idle = nil, nil
	if profile.AllowRoot = profile.AllowRoot || setup.User != ""; setup.Policy != nil {
		profile.Policy = setup.Policy
	}
	return dir, store.Build(dir, func(staging string) (store.Known, error) {
		return nil, saveTrial(ctx, recipe, control.Save{Dir: staging, Snapshot: control.Snapshot{FilesOnly: true}}, func(id ledger.ID) error {
			for i, script := range setup.Run {
				progress("running setup.run[%d]", i)
				if err := runScript(ctx, id, script, setup.User); err != nil {
					return spec.Fail(fmt.Sprintf("run setup.run[%d]", i), err,
						"Try it with `sandfleet run`. It may need setup.user = \"root\", or a setup.egress_policy that allows its downloads.")
				}
			}
			return nil
		})
	})
}

// SaveService returns the bundle that holds a trial sandbox's memory, from when
// its service was up.
func SaveService(ctx context.Context, recipe ledger.Recipe) (string, error) {
	profile := recipe.Profile
	dir := bundleOf("service", recipe, recipe.SetupDir, recipe.Runtime.Hash, profile.Service, profile.Limits.Shape, profile.Limits.PIDs, profile.Policy != nil)
	return dir, store.Build(dir, func(staging string) (store.Known, error) {
		return nil, saveTrial(ctx, recipe, control.Save{Dir: staging}, nil)
	})
}

// ProveSnapshots saves a trial sandbox's memory, and runs another from that.
func ProveSnapshots(ctx context.Context, recipe ledger.Recipe) error {
	dir, err := os.MkdirTemp(layout.Images, "trial-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	pin, err := store.Pin(dir)
	if err != nil {
		return err
	}
	defer pin.Close()
	if err = saveTrial(ctx, recipe, control.Save{Dir: dir}, nil); err == nil {
		recipe.ServiceDir = dir
		err = ProveRecipe(ctx, recipe)
	}
	if err != nil {
		return spec.Fail("pause and resume a trial sandbox", err, "Use another release of the runtime, or take idle out of the profile.")
	}
	return nil
}

// bundleOf names a bundle after all that decides its content. A change to anything
// else, such as the policy's rules, keeps it.
func bundleOf(prefix string, recipe ledger.Recipe, inputs ...any) string {
	p := recipe.Profile
	inputs = append(inputs, recipe.Runtime.Uses, recipe.ImageDir, p.Env, p.User, p.AllowRoot, p.Mounts, p.Limits.DiskMiB)
	return filepath.Join(layout.Images, prefix+"-"+spec.Hash(inputs))
}

// saveTrial starts a trial sandbox, lets work change it, and saves it.
func saveTrial(ctx context.Context, recipe ledger.Recipe, save control.Save, work func(ledger.ID) error) error {
	return withTrial(ctx, recipe, control.Task{Kind: control.TaskNone, Keep: true}, func(id ledger.ID) (err error) {
		if work != nil {
			err = work(id)
		}
		if err == nil {
			_, err = orderSave(ctx, id, save)
		}
		return err
	})
}

func runScript(ctx context.Context, id ledger.ID, script, user string) error {
	ours, theirs, err := control.Pair()
	if err != nil {
		return err
	}
	defer ours.Close()
	if err := errors.Join(handOver(id, theirs, nil), theirs.Close()); err != nil {
		return err
	}
	call, err := control.BeginOn(ctx, ours, &control.Task{Kind: control.TaskRun, Command: &wire.Command{Args: wire.Strings{"sh", "-c", script}, User: user}})
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, call.Close)()
	var output tail
	reply, err := call.Finish(nil, &output, &output)
	if err = cmp.Or(context.Cause(ctx), err); err == nil {
		err = reply.Result.Err()
	}
	if err != nil {
		return fmt.Errorf("%v; %s", err, output.quote()) //nolint:errorlint // its exit code is not the apply's
	}
	return nil
}

// quotedOutput is how much of a failed script's last output its error holds.
const quotedOutput = 1000

// tail keeps the end of what is written to it, from any goroutine.
type tail struct {
	mu   sync.Mutex
	text []byte
}

func (t *tail) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.text = append(t.text, p...)
	t.text = t.text[max(len(t.text)-quotedOutput, 0):]
	return len(p), nil
}

func (t *tail) quote() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	if text := strings.TrimSpace(string(t.text)); text != "" {
		return "its last output: " + spec.Printable(strings.ReplaceAll(text, "\n", " | "))
	}
	return "it printed nothing"
}
