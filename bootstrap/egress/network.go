//go:build linux

package egress

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/gateway"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/tunnel"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/store"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// storedNetwork is the subnet of the policy that was applied last, kept for the next boot.
type storedNetwork struct {
	Format int          `json:"format"`
	Subnet netip.Prefix `json:"subnet"`
}

func storedSubnet() (netip.Prefix, error) {
	var stored storedNetwork
	err := store.ReadJSON(networkFile(), &stored)
	return stored.Subnet, err
}

func storeSubnet(subnet netip.Prefix) error {
	if stored, err := storedSubnet(); err == nil && stored == subnet {
		return nil
	}
	return store.WriteJSON(networkFile(), storedNetwork{spec.Format, subnet}, 0o644)
}

// chooseAddresses gives the pool's subnet, or else the default. A host that has
// the first release's default keeps it, so that its sandboxes keep their links.
func chooseAddresses(network spec.Network) (gateway.AddressPlan, error) {
	if stored, _ := storedSubnet(); network.Subnet == "" && stored.String() == spec.FormerDefaultSubnet {
		return addressPlanFor(stored), nil
	}
	subnet, err := spec.ParseSubnet(network.Subnet)
	if err == nil && network.Proxy != "" && subnet.Overlaps(tunnel.Placeholders) {
		err = fmt.Errorf("network.subnet overlaps %s, which stands for the names behind network.proxy: choose another", tunnel.Placeholders)
	}
	return addressPlanFor(subnet), err
}

func addressPlanFor(subnet netip.Prefix) gateway.AddressPlan {
	_, err := os.Stat("/proc/sys/net/ipv6")
	return gateway.AddressPlan{Subnet: subnet, IPv6: err == nil}
}

// logInToProxy checks the pool's proxy, and keeps the password that it accepts
// where only root and the service can read it. A password that fails replaces
// nothing, and an apply that brings none leaves the stored one.
func logInToProxy(ctx context.Context, network spec.Network, secrets json.RawMessage) error {
	proxy, err := tunnel.New(network)
	if err != nil {
		return err
	}
	var given spec.ProxySecrets
	if len(secrets) > 0 && json.Unmarshal(secrets, &given) != nil {
		return errors.New("the proxy's password is not in a form that this agent knows")
	}
	if stored, _ := os.ReadFile(passwordFile()); !proxy.NeedsPassword() || given.Password == "" || given.Password == string(stored) {
		return cmp.Or(checkProxy(ctx, network), forgetUnusedPassword())
	}
	if err := proxy.Check(ctx, given.Password); err != nil {
		return err
	}
	if err := errors.Join(store.WriteFile(passwordFile(), []byte(given.Password), 0o400), os.Chown(passwordFile(), serviceUser, serviceUser)); err != nil {
		return spec.Fail("store the proxy's password", err, "")
	}
	return enforce(ctx)
}

func forgetUnusedPassword() error {
	if _, err := os.Stat(passwordFile()); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	all, err := policies().All()
	if err != nil {
		return err
	}
	for _, text := range all {
		if proxy, _ := tunnel.New(text.Network); proxy.NeedsPassword() {
			return nil
		}
	}
	return store.Remove(passwordFile())
}

// checkProxy fails if the pool has a proxy that would carry nothing.
func checkProxy(ctx context.Context, network spec.Network) error {
	proxy, err := tunnel.New(network)
	if proxy == nil {
		return err
	}
	password, _ := os.ReadFile(passwordFile()) // without one, the proxy says so
	return proxy.Check(ctx, string(password))
}
