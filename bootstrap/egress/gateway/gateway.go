//go:build linux

// Package gateway keeps the network namespace that all sandbox traffic
// crosses, and the links into it. The filter lives in that namespace, out of
// reach of whatever manages the host's firewall.
package gateway

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/netns"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/store"
)

const format = 1

// Gateway is the directory, on a filesystem that a reboot empties, which holds
// the namespace and the list of its attachments.
type Gateway struct{ Dir string }

type addressPlanFile struct {
	Format int `json:"format"`
	AddressPlan
}

// Netns is the path of the gateway's network namespace.
func (g Gateway) Netns() string { return g.path("netns") }

func (g Gateway) path(elem ...string) string {
	return filepath.Join(append([]string{g.Dir}, elem...)...)
}

// Lock keeps other processes from changing the gateway until unlock is called.
func (g Gateway) Lock() (unlock func(), err error) {
	if err := os.MkdirAll(g.Dir, 0o755); err != nil {
		return nil, err
	}
	f, err := os.OpenFile(g.path("lock"), os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(f.Fd()), unix.LOCK_EX); err != nil {
		_ = f.Close()
		return nil, fmt.Errorf("lock %s: %w", f.Name(), err)
	}
	return func() { _ = f.Close() }, nil
}

// AddressPlan returns what Publish was given, or fs.ErrNotExist before that.
func (g Gateway) AddressPlan() (AddressPlan, error) {
	var file addressPlanFile
	if err := store.ReadJSON(g.path("plan.json"), &file); err != nil {
		return AddressPlan{}, err
	}
	if !netns.Exists(g.Netns()) {
		return AddressPlan{}, fmt.Errorf("namespace %s: %w", g.Netns(), fs.ErrNotExist)
	}
	return file.AddressPlan, nil
}

// Create replaces the gateway with an empty namespace. Nothing can be attached
// to it until Publish, which leaves time to load the filter. The caller
// holds the lock.
func (g Gateway) Create() error {
	if err := g.Destroy(); err != nil {
		return err
	}
	for _, dir := range []string{"slots", "ids"} {
		if err := os.MkdirAll(g.path(dir), 0o755); err != nil {
			return err
		}
	}
	return netns.Create(g.Netns())
}

// Publish turns on forwarding and opens the gateway to sandboxes. The caller
// holds the lock.
func (g Gateway) Publish(addresses AddressPlan) error {
	if err := netns.Enter(g.Netns(), func() error { return startRouting(addresses) }); err != nil {
		return fmt.Errorf("configure the gateway: %w", err)
	}
	return writeJSON(g.path("plan.json"), addressPlanFile{format, addresses})
}

// Destroy cuts every link and drops the namespace. The caller holds the lock.
func (g Gateway) Destroy() error {
	if err := os.RemoveAll(g.path("plan.json")); err != nil {
		return err
	}
	if netns.Exists(g.Netns()) {
		// An open socket or a copy of the mount keeps a namespace alive, links and all.
		if err := netns.Enter(g.Netns(), deleteLinks); err != nil {
			return fmt.Errorf("delete the gateway's links: %w", err)
		}
	}
	return errors.Join(netns.Delete(g.Netns()), os.RemoveAll(g.path("slots")), os.RemoveAll(g.path("ids")))
}

func deleteLinks() error {
	links, err := netlink.LinkList()
	if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) {
		return err
	}
	for _, link := range links {
		if link.Type() != "veth" {
			continue
		}
		if err := netlink.LinkDel(link); err != nil && !errors.Is(err, unix.ENODEV) {
			return err
		}
	}
	return nil
}

// writeJSON does not sync, since none of these files outlives the kernel.
func writeJSON(path string, v any) error {
	data, err := json.Marshal(v)
	if err != nil {
		return err
	}
	if err := os.WriteFile(path+".new", data, 0o644); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}
