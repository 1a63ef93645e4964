//go:build linux

package containers

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"

	"github.com/opencontainers/runtime-spec/specs-go"
	"github.com/vishvananda/netlink"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/netns"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/store"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// isolate runs before `runsc create`. It makes sure that the sandbox's network
// namespace is its alone, so that connect is free to rewire it.
func (c *container) isolate(oci *ociConfig) error {
	offered, err := oci.ownNetwork(c.path("resolv.conf"))
	if err == nil && isHostNetwork(offered) {
		err = errHostNetwork
	}
	if err != nil {
		return c.refusal(err)
	}
	if offered != "" {
		if err := netns.Enter(offered, func() (err error) { c.Routed, err = routed(); return err }); err != nil {
			return err
		}
	}
	return store.WriteFile(c.path("resolv.conf"), nil, 0o644)
}

// refusal is the error for a container that asks for a way round its policy.
func (c container) refusal(err error) error {
	return spec.Fail(fmt.Sprintf("keep to egress policy %q", c.Policy), err, "Run the container without that, or on another runtime.")
}

// connect runs before `runsc start`, which is the one time that gVisor takes up
// interfaces. By now Docker has put its own into the namespace, whether from a
// hook or after create; they give way to a link to the gateway. A container
// that had no way out gets none.
func (c container) connect(ctx context.Context) error {
	namespace, err := c.namespace(ctx)
	if err != nil {
		return err
	}
	defer namespace.Close()
	path := netns.Path(namespace)
	hadRoute := false
	if err := netns.Enter(path, func() (err error) { hadRoute, err = removeInterfaces(); return err }); err != nil {
		return fmt.Errorf("remove the engine's interfaces: %w", err)
	}
	if !hadRoute && !c.Routed {
		return nil
	}
	link, err := egress.Attach(ctx, egress.Attachment{ID: c.attachment(), Policy: c.Policy, Netns: path})
	if err != nil {
		return err
	}
	// In place, since the file is already mounted.
	return os.WriteFile(c.path("resolv.conf"), fmt.Appendf(nil, "nameserver %s\n", link.Resolver), 0o644)
}

// namespace opens the network namespace of a sandbox that has not started.
func (c container) namespace(ctx context.Context) (*os.File, error) {
	state, err := c.state(ctx)
	if err != nil || state.Status != specs.StateCreated {
		return nil, fmt.Errorf("runsc has no container %s that is waiting to start", c.ID)
	}
	namespace, err := os.Open(fmt.Sprintf("/proc/%d/ns/net", state.Pid))
	if err != nil {
		return nil, err
	}
	if isHostNetwork(netns.Path(namespace)) {
		_ = namespace.Close()
		return nil, errors.New("the container has no network namespace of its own")
	}
	return namespace, nil
}

// isHostNetwork reports whether a network namespace is the engine's own, or might be.
func isHostNetwork(namespace string) bool {
	theirs, theirErr := os.Stat(namespace)
	ours, ourErr := os.Stat("/proc/self/ns/net")
	return theirErr == nil && (ourErr != nil || os.SameFile(theirs, ours))
}

// removeInterfaces deletes the current namespace's interfaces, and reports whether one
// of them was a way out.
func removeInterfaces() (bool, error) {
	hadRoute, err := routed()
	if err != nil {
		return false, err
	}
	links, err := netlink.LinkList()
	if err != nil {
		return false, err
	}
	for _, link := range links {
		// gVisor ignores those that are down, such as the kernel's tunl0.
		if link.Attrs().Flags&(net.FlagUp|net.FlagLoopback) == net.FlagUp {
			err = errors.Join(err, netlink.LinkDel(link))
		}
	}
	return hadRoute, err
}

// routed reports whether the current namespace has a gateway.
func routed() (bool, error) {
	routes, err := netlink.RouteList(nil, netlink.FAMILY_ALL)
	return slices.ContainsFunc(routes, func(route netlink.Route) bool { return route.Gw != nil }), err
}
