//go:build linux

package e2b

import (
	"cmp"
	"context"
	"net/http"
	"regexp"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/api/cluster"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/control"
)

const (
	maxForks = 100
	// forkWidth bounds the clones of one call that start at once.
	forkWidth = 8
)

// snapshotID holds the tag of the snapshot's host, and the snapshot's ID there.
var snapshotID = regexp.MustCompile(`^snapshot-([0-9a-f]{12})-([0-9a-f]{12})$`)

type snapshot struct {
	ID    string   `json:"snapshotID"`
	Names []string `json:"names"`
	at    position
}

func snapshotOf(saved control.Snapshot) snapshot {
	s := snapshot{ID: "snapshot-" + cluster.TagOf(saved.PublicID) + "-" + saved.ID, Names: []string{}}
	if s.at = (position{saved.Created.UnixMicro(), s.ID}); saved.Name != "" {
		s.Names = []string{saved.Name}
	}
	return s
}

// save makes a snapshot of the call's sandbox.
func (c *call) save(request control.Request) (control.Snapshot, error) {
	request.Op, request.StayPaused = control.OpSnapshot, true
	reply, err := c.ask(request, nil)
	if err != nil || len(reply.Snapshots) != 1 {
		return control.Snapshot{}, cmp.Or(err, error(cluster.NotFound()))
	}
	return reply.Snapshots[0], nil
}

func createSnapshot(c *call) error {
	var settings struct {
		Name   string `json:"name"`
		Memory *bool  `json:"memory"`
	}
	if err := c.settings(&settings); err != nil {
		return err
	}
	saved, err := c.save(control.Request{Name: settings.Name, Saving: control.Saving{FilesOnly: isFalse(settings.Memory)}})
	if err != nil {
		return err
	}
	return c.answer(http.StatusCreated, snapshotOf(saved))
}

// snapshots returns the snapshots of the API's sandboxes, from every host. name and
// sandbox filter them, unless empty.
func (c *call) snapshots(name, sandbox string) (found []snapshot, silent []string) {
	gathered := c.node.Gather(c.ctx, cluster.Call{Request: control.Request{Op: control.OpSnapshots, Auth: c.auth}})
	found = []snapshot{}
	for _, reply := range gathered.Replies {
		for _, saved := range reply.Snapshots {
			if s := snapshotOf(saved); saved.PublicID != "" && (name == "" || name == saved.Name || name == s.ID) && (sandbox == "" || sandbox == saved.PublicID) {
				found = append(found, s)
			}
		}
	}
	return found, gathered.Silent
}

func listSnapshots(c *call) error {
	query := c.r.URL.Query()
	p, err := parsePage(query)
	if err != nil {
		return err
	}
	found, silent := c.snapshots(query.Get("name"), query.Get("sandboxID"))
	return c.answer(http.StatusOK, cut(c, p, found, silent, func(s snapshot) position { return s.at }))
}

// findSnapshot returns the host's tag and the host's own ID for a snapshot's ID or
// name. Each host has its own names, so a name means the newest that has it.
func (c *call) findSnapshot(target string) (tag, id string, err error) {
	if !snapshotID.MatchString(target) {
		found, silent := c.snapshots(target, "")
		switch {
		case len(found) == 0 && len(silent) > 0:
			return "", "", failf(http.StatusServiceUnavailable, "no host that answers has a template or snapshot %.100q, and %q may: try again", target, silent)
		case len(silent) > 0:
			return "", "", failf(http.StatusServiceUnavailable, "%q did not answer, and may have a newer snapshot %.100q: try again, or use its ID", silent, target)
		case len(found) == 0:
			return "", "", errNoSnapshot
		}
		target = slices.MaxFunc(found, func(a, b snapshot) int { return a.at.compare(b.at) }).ID
	}
	if match := snapshotID.FindStringSubmatch(target); match != nil {
		return match[1], match[2], nil
	}
	return "", "", errNoSnapshot
}

var errNoSnapshot = failf(http.StatusNotFound, "the snapshot was not found")

// createFromSnapshot starts a sandbox on the snapshot's host, under the profile that it was made with.
func (c *call) createFromSnapshot(start cluster.Call) (control.Sandbox, error) {
	tag, id, err := c.findSnapshot(start.Request.Target)
	if err != nil {
		return control.Sandbox{}, err
	}
	start.Request.Target, start.Request.From = "", id
	sandbox, err := c.node.CreateOn(c.ctx, tag, start)
	return sandbox, ofSnapshot(err)
}

func ofSnapshot(err error) error {
	if cluster.ReasonOf(err) == control.ReasonNotFound {
		return errNoSnapshot
	}
	return err
}

func (c *call) removeSnapshot(ctx context.Context, tag, id string) error {
	_, err := c.node.Ask(ctx, tag, cluster.Call{Request: control.Request{Op: control.OpRemoveSnapshot, Target: id, Auth: c.auth}})
	return ofSnapshot(err)
}

func deleteSnapshot(c *call) error {
	if slices.Contains(c.tenant.PoolProfiles, c.id) {
		return unsupported("deleting a template", templateRemedy)
	}
	tag, id, err := c.findSnapshot(c.id)
	if err == nil {
		err = c.removeSnapshot(c.ctx, tag, id)
	}
	if err != nil {
		return err
	}
	return c.answer(http.StatusNoContent, nil)
}

// A clone has one field set.
type clone struct {
	Sandbox *description `json:"sandbox,omitempty"`
	Error   *failure     `json:"error,omitempty"`
}

func fork(c *call) error {
	settings := struct {
		timeoutSettings
		Count int `json:"count"`
	}{Count: 1}
	if err := c.settings(&settings); err != nil {
		return err
	} else if settings.Count < 1 || settings.Count > maxForks {
		return failf(http.StatusBadRequest, "count must be from 1 to %d", maxForks)
	}
	life, err := lifetime(settings.Timeout)
	if err != nil {
		return err
	}
	source, err := cluster.One(c.ask(control.Request{Op: control.OpInfo}, nil))
	if err != nil {
		return err
	}
	saved, err := c.save(control.Request{Saving: control.Saving{ForFork: true}})
	if err != nil {
		return err
	}
	defer c.removeSnapshot(context.WithoutCancel(c.ctx), c.id, saved.ID) //nolint:errcheck // if this fails, the snapshot expires
	start := cluster.Call{Task: &control.Task{Kind: control.TaskNone, Keep: true}, Request: control.Request{
		Op: control.OpStart, Auth: c.auth, Lifetime: life, Clamp: true, Network: source.Network,
		Saving: control.Saving{From: saved.ID, PauseAtDeadline: source.Renewal > 0, FilesOnly: source.PauseFilesOnly},
		Public: &control.Public{PrivatePorts: source.Public.PrivatePorts, Notes: source.Public.Notes},
	}}
	clones := make([]clone, settings.Count)
	var starts errgroup.Group
	starts.SetLimit(forkWidth)
	for i := range clones {
		starts.Go(func() error {
			if sandbox, err := c.node.CreateOn(c.ctx, c.id, start); err != nil {
				clones[i].Error = failureOf(err)
			} else {
				clones[i].Sandbox = new(c.describe(sandbox))
			}
			return nil
		})
	}
	_ = starts.Wait()
	return c.answer(http.StatusCreated, clones)
}
