//go:build linux

package egress

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/filter"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/gateway"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/uplink"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/netns"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/store"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/policy"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// loadedFilter records which policies were loaded into the filter, and the
// filter's fingerprint afterwards. While the fingerprint is unchanged, the
// kernel still holds exactly those policies.
type loadedFilter struct {
	Format      int               `json:"format"`
	Revision    int               `json:"revision"`
	Fingerprint string            `json:"fingerprint"`
	Policies    map[string]string `json:"policies"`
}

// readLoaded returns the record, and whether the kernel still matches it.
func readLoaded(f *filter.Filter) (loadedFilter, bool) {
	var s loadedFilter
	if store.ReadJSON(loadedFile(), &s) != nil || s.Revision != filter.Revision || s.Policies == nil {
		return s, false
	}
	fingerprint, err := f.Fingerprint()
	return s, err == nil && fingerprint == s.Fingerprint
}

// install brings the kernel in line with the catalog: the gateway, its filter
// and its link to the host. It leaves alone whatever is right already.
func install(ctx context.Context) error {
	unlock, err := theGateway().Lock()
	if err != nil {
		return err
	}
	defer unlock()
	subnet, err := storedSubnet()
	if err != nil {
		return err
	}
	addresses := addressPlanFor(subnet)
	current, err := theGateway().AddressPlan()
	fresh := err != nil || current != addresses
	if fresh {
		if err := errors.Join(gateway.Disconnect(), theGateway().Create()); err != nil {
			return fmt.Errorf("create the gateway: %w", err)
		}
	}
	if err := loadFilter(addresses); err != nil {
		return err
	}
	if fresh {
		if err := theGateway().Publish(addresses); err != nil {
			return err
		}
	}
	if err := theGateway().Connect(addresses); err != nil {
		return err
	}
	return uplink.SetLegacyRules(ctx, true)
}

func loadFilter(addresses gateway.AddressPlan) error {
	specs, err := policies().All()
	if err != nil {
		return err
	}
	host, err := uplink.HostAddresses()
	if err != nil {
		return err
	}
	f, err := filter.Open(theGateway())
	if err != nil {
		return err
	}
	defer f.Close()
	loaded, intact := readLoaded(f)
	if !intact {
		loaded = loadedFilter{Format: spec.Format, Revision: filter.Revision, Policies: map[string]string{}}
		if err := f.Reset(addresses, host); err != nil {
			return spec.Fail("load the filter", err, "The host's kernel needs nftables with its ct, nat, fib, limit, connlimit, log and reject modules.")
		}
	}
	changed, err := loadPolicies(f, specs, loaded.Policies)
	if !intact {
		err = errors.Join(err, f.Loaded())
	}
	if err != nil || intact && !changed {
		return err
	}
	if loaded.Fingerprint, err = f.Fingerprint(); err != nil {
		return err
	}
	return store.WriteJSONWithSpare(loadedFile(), loaded, 0o644)
}

// loadPolicies makes the filter hold specs, and keeps the hashes in loaded up to date.
func loadPolicies(f *filter.Filter, specs map[string]spec.EgressPolicy, loaded map[string]string) (changed bool, err error) {
	for name := range loaded {
		if _, wanted := specs[name]; !wanted {
			if err := f.Unload(name); err != nil {
				return changed, fmt.Errorf("unload the policy %q: %w", name, err)
			}
			delete(loaded, name)
			changed = true
		}
	}
	for name, text := range specs {
		hash := spec.Hash(text)
		if loaded[name] == hash {
			continue
		}
		compiled, err := policy.Compile(text)
		if err == nil {
			err = f.Load(name, compiled)
		}
		if err != nil {
			return changed, fmt.Errorf("load the policy %q: %w", name, err)
		}
		loaded[name], changed = hash, true
	}
	return changed, nil
}

// uninstall removes the sandboxes' links first, and then restores the host's own network settings.
func uninstall(ctx context.Context) error {
	if err := unit().Remove(ctx); err != nil {
		return err
	}
	unlock, err := theGateway().Lock()
	if err != nil {
		return err
	}
	defer unlock()
	if err := errors.Join(theGateway().Destroy(), gateway.Disconnect(), netns.Delete(proofNetns())); err != nil {
		return err
	}
	if err := errors.Join(theUplink().Remove(), uplink.SetLegacyRules(ctx, false)); err != nil {
		return err
	}
	return errors.Join(os.RemoveAll(runDir()), os.RemoveAll(dataDir()))
}
