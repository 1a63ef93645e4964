//go:build linux

package supervisor

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/guest/wire"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/runtimes/machine"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/control"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/ledger"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/snapshot"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// openSource returns the snapshot that the sandbox starts from: the one that its
// entry names, or else its profile's. Its Dir is empty if there is none.
func (s *supervisor) openSource() (from machine.Snapshot, release func(), err error) {
	dir, release := cmp.Or(s.entry.Recipe.ServiceDir, s.entry.Recipe.SetupDir), func() {}
	if s.entry.From != "" {
		kind := snapshot.Saved
		if s.entry.Wakes() {
			kind = snapshot.Paused
		}
		var record snapshot.Record
		if record, dir, release, err = kind.Open(s.entry.From); err != nil {
			return from, nil, err
		}
		s.secretValues = record.Secrets
		s.trust.take(record.Env)
		if err := s.trust.lease.MarkLost(record.Credentials); err != nil {
			release()
			return from, nil, err
		}
	}
	if dir == "" {
		return from, release, nil
	}
	if from, err = machine.ReadSnapshot(dir); err != nil {
		release()
	}
	return from, release, err
}

func (g *guest) start(ctx context.Context, driver machine.Driver, from machine.Snapshot) (machine.Machine, error) {
	if from.Dir == "" {
		return driver.Boot(ctx, g.config)
	}
	restorer, ok := driver.(machine.Snapshotter)
	if !ok {
		return nil, errors.New("its runtime has no snapshots")
	}
	return restorer.Restore(ctx, g.config, from)
}

func (g *guest) resumeFor(entry ledger.Entry) wire.Resume {
	resume := wire.Resume{Hostname: string(entry.ID), Resolver: g.setupFor(entry).Resolver}
	if link := g.config.Link; link != nil {
		resume.Network = &wire.Network{MAC: link.MAC, MTU: link.MTU, Addresses: link.Addresses, Gateways: link.Gateways}
	}
	return resume
}

// wake does for a restored sandbox what its first caller did for the original.
func (s *supervisor) wake() error {
	if err := s.prepare(s.life, control.Task{Keep: true, Env: s.trust.callerEnv()}); err != nil {
		return err
	}
	s.keep()
	return nil
}

// export writes the files of the entry's snapshot to the caller, as a layer.
func (s *supervisor) export(ctx context.Context, c caller, task control.Task) (reply control.Reply, err error) {
	driver, ok := s.drivers[s.entry.Recipe.Runtime.Kind].(machine.Snapshotter)
	if !ok || c.start == "" || task.Kind != control.TaskExport || task.Keep {
		return reply, errors.New("this sandbox only exports a snapshot")
	}
	if err := await(ctx, s.booted); err != nil {
		return reply, err
	}
	from, release, err := s.openSource()
	if err != nil {
		return reply, err
	}
	defer release()
	data, err := os.ReadFile(filepath.Join(from.ImageDir, spec.ImageConfigFile))
	if err == nil {
		err = json.Unmarshal(data, &reply.Image)
	}
	if err != nil {
		return reply, fmt.Errorf("read the image's configuration: %w", err)
	}
	pipes, err := c.sendPipes()
	closePipes := func() {
		for _, pipe := range pipes {
			_ = pipe.Close()
		}
	}
	defer closePipes()
	defer context.AfterFunc(ctx, closePipes)()
	if err == nil {
		err = s.guest.limitCPU(s.guest.limits.CPUs())
	}
	if err == nil {
		err = driver.Export(ctx, s.guest.config, from, pipes[1])
	}
	reply.Result = control.Done()
	return reply, err
}
