//go:build linux

// Package apiservice is the subject for the network API: the host's key, the file
// that the API's process reads, and its unit.
package apiservice

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/layout"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/store"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/subject"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// Subject implements subject.Subject.
type Subject struct{}

// Observe compares the files, and asks the process what it has loaded.
func (Subject) Observe(ctx context.Context, record spec.Record) []string {
	api, err := spec.Decode[spec.API](record)
	if err != nil {
		return []string{err.Error()}
	}
	differences := unit().Differences()
	config, err := newConfig(api)
	if err != nil {
		return append(differences, spec.AsFailure(err).Reason())
	}
	if !config.written() {
		differences = append(differences, layout.APIConfig()+" is missing or has changed")
	}
	if err := config.checkService(ctx); err != nil {
		differences = append(differences, err.Error())
	}
	return differences
}

// Apply restarts the process only if it must, since that ends clients' streams.
func (Subject) Apply(ctx context.Context, job *subject.Job) (spec.Result, error) {
	api, err := spec.Decode[spec.API](job.Record)
	if err != nil {
		return spec.Result{}, err
	}
	for _, other := range others(job.Record) {
		if other.Token != job.Record.Token {
			return spec.Result{}, spec.Fail("set up the API", fmt.Errorf("the host already serves %s", other.Label()),
				"A host serves one API: keep one sandfleet_api in the pool, or give them selectors that do not overlap.")
		}
	}
	if err := keepGivenKey(api, job); err != nil {
		return spec.Result{}, err
	}
	config, err := newConfig(api)
	if err != nil {
		return spec.Result{}, err
	}
	if err := config.write(); err != nil {
		return spec.Result{}, err
	}
	if err := config.startService(ctx); err != nil {
		return spec.Result{}, err
	}
	job.Progress("running a command through the API")
	unproved, err := config.prove(ctx)
	if err != nil {
		return spec.Result{}, spec.Fail("prove the API", err, readJournal)
	}
	var result spec.Result
	if unproved != "" {
		result.Outputs = map[string]string{spec.OutputWarnings: fmt.Sprintf("On host %q the API was proved only as far as the daemon, with no command, because %s.", config.self.Name, unproved)}
	}
	return result, nil
}

// others returns the API's records under other names.
func others(record spec.Record) []spec.Record {
	records, _ := store.Records(spec.KindAPI) // the change has checked that they can be read
	return slices.DeleteFunc(records, func(other spec.Record) bool { return other.Name == record.Name })
}

// Remove leaves the service to a record that remains, as after a rename. Sandboxes run on.
func (s Subject) Remove(ctx context.Context, record spec.Record) error {
	if len(others(record)) > 0 {
		return nil
	}
	return errors.Join(unit().Remove(ctx), forgetProofTenants(), os.RemoveAll(layout.API()))
}

// Sweep implements subject.Sweeper.
func (Subject) Sweep(ctx context.Context) error {
	if _, err := os.Lstat(layout.Units + "/" + layout.APIService); err != nil {
		return nil //nolint:nilerr // most hosts have no API
	}
	return unit().Remove(ctx)
}

// Resolve answers a spec.APIQuery. Unlike other questions it may write: each host's
// key must exist before any host can be told its peers.
func (Subject) Resolve(ctx context.Context, _ *subject.Job, text json.RawMessage) (any, error) {
	var query spec.APIQuery
	if err := json.Unmarshal(text, &query); err != nil {
		return nil, err
	}
	if _, err := store.Pool(); err != nil {
		return nil, spec.NotInPool()
	}
	if query.CheckPeers {
		unreachable, err := checkPeers(ctx)
		return spec.APIAnswer{Unreachable: unreachable}, err
	}
	authority, err := issueAuthority(query)
	return spec.APIAnswer{Authority: authority}, err
}
