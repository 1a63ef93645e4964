//go:build linux

package containers

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"regexp"
	"slices"

	"github.com/miekg/dns"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/gateway"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/ingress"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/netns"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/store"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// What containerd's CRI plugin tells a runtime. A pod's first container has the
// type "sandbox" and starts gVisor. The others join it.
const (
	typeAnnotation      = "io.kubernetes.cri.container-type"
	namespaceAnnotation = "io.kubernetes.cri.sandbox-namespace"
	nameAnnotation      = "io.kubernetes.cri.sandbox-name"
)

// shimAnnotations are the prefixes of the annotations that gVisor's shim adds to a pod.
var shimAnnotations = []string{"dev.gvisor.spec.cgroup-parent", "dev.gvisor.spec.mount."}

// A pod describes a Kubernetes pod. It is stored with the pod's first container.
type pod struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	// Netns is the network plugin's namespace, if the pod is under a policy.
	Netns string `json:"netns,omitempty"`
}

// attachment names the pod in the egress log. Kubernetes has no underscore in
// names, and the sandbox's ID tells a pod from an earlier one of the same name.
func (p pod) attachment(id string) string {
	plain := regexp.MustCompile(`[^\w.-]`).ReplaceAllString("pod_"+p.Namespace+"_"+p.Name, "-")
	return fmt.Sprintf("%.119s_%.8s", plain, id)
}

// filterPod runs gVisor in a new namespace. Its way out is the egress gateway,
// and the network plugin's namespace only passes connections in.
func (c *container) filterPod(ctx context.Context, l launcher, oci *ociConfig) (err error) {
	resolver, err := oci.resolver()
	if err != nil {
		return err
	}
	if c.Pod.Netns, err = oci.movePod(c.path("netns"), c.path("resolv.conf")); err == nil && isHostNetwork(c.Pod.Netns) {
		err = errHostNetwork
	}
	if err != nil {
		return c.refusal(err)
	}
	forgetAbandonedPods(ctx)
	if err := errors.Join(c.save(), netns.Delete(c.path("netns")), netns.Create(c.path("netns"))); err != nil {
		return err
	}
	link, err := egress.Attach(ctx, egress.Attachment{
		ID: c.attachment(), Policy: c.Policy, Netns: c.path("netns"),
		ClusterDNS: &gateway.ClusterDNS{Domain: c.ClusterDomain, Servers: resolver.Servers, Search: resolver.Search},
	})
	if err != nil {
		return err
	}
	if err := c.openIngress(l); err != nil {
		return fmt.Errorf("let connections into the pod: %w", err)
	}
	// The gateway tries the search domains. If the pod did, the log would have a refusal for each.
	return store.WriteFile(c.path("resolv.conf"), fmt.Appendf(nil, "nameserver %s\n", link.Resolver), 0o644)
}

func (c container) openIngress(l launcher) error {
	if c.Pod.Netns == "" { // the caller asked for a new namespace, which nothing could reach
		return nil
	}
	if err := ingress.Open(c.Pod.Netns, c.path("netns"), c.Ingress); err != nil {
		return err
	}
	// An apply may have changed the sources before this pod had rules to update.
	now, err := l.settings()
	if err != nil || slices.Equal(now.Ingress, c.Ingress) {
		return err
	}
	return ingress.Admit(c.Pod.Netns, now.Ingress)
}

// joinPod puts a container under the policy of the pod whose network it shares.
func (c *container) joinPod(oci *ociConfig) error {
	first, found := findContainer(c.Engine, oci.pod())
	switch {
	case c.Policy != "" && (!found || first.Policy == "" || first.Pod == nil):
		return spec.Fail(fmt.Sprintf("keep to egress policy %q", c.Policy), errors.New("the pod was started without a policy"), "Delete the pod, so that it starts again.")
	case found:
		c.settings = first.settings
	}
	if c.Policy == "" {
		return nil
	}
	if err := oci.checkAnnotations(shimAnnotations...); err != nil {
		return c.refusal(err)
	}
	oci.setResolver(first.path("resolv.conf"))
	return c.trust(oci)
}

// movePod gives the container the network namespace at path and the file at
// resolver. It returns the namespace that containerd meant it to join, if any.
func (o *ociConfig) movePod(path, resolver string) (offered string, err error) {
	if err := o.checkAnnotations(shimAnnotations...); err != nil {
		return "", err
	}
	o.setResolver(resolver)
	return o.setNetwork(path)
}

// resolver reads the resolv.conf that the engine meant the container to have.
func (o *ociConfig) resolver() (*dns.ClientConfig, error) {
	if i := slices.IndexFunc(o.Mounts, isResolvConf); i >= 0 {
		if config, err := dns.ClientConfigFromFile(o.Mounts[i].Source); !errors.Is(err, fs.ErrNotExist) {
			return config, err
		}
	}
	return &dns.ClientConfig{}, nil
}

// forgetAbandonedPods frees the links of pods that containerd took down without
// a call to delete, as it may when their shim has died.
func forgetAbandonedPods(ctx context.Context) {
	for _, c := range containers() {
		if c.Pod != nil && c.Pod.Netns != "" && !exists(c.Pod.Netns) {
			_ = c.destroy(ctx) // the next pod tries again
		}
	}
}

// admit replaces the addresses that may connect to the launcher's filtered pods.
func (l launcher) admit(sources []netip.Prefix) error {
	var problems []error
	for _, c := range containers() {
		if c.Launcher == l.id() && c.Pod != nil && c.Pod.Netns != "" {
			if err := ingress.Admit(c.Pod.Netns, sources); err != nil {
				problems = append(problems, fmt.Errorf("change who may connect to pod %s: %w", c.podName(), err))
			}
		}
	}
	return errors.Join(problems...)
}

// podName is the name that kubectl knows, or else the one that crictl does.
func (c container) podName() string {
	if c.Pod == nil {
		return fmt.Sprintf("%.13s", c.ID)
	}
	return spec.Printable(c.Pod.Namespace + "/" + c.Pod.Name)
}

// RunningPods names the pods that containerd runs on our runtimes.
func RunningPods(ctx context.Context) []string {
	return runningPods(ctx, func(container) bool { return true })
}

// UnfilteredPods names the pods that run outside the policy which the runtime now has.
func (r Runtime) UnfilteredPods() []string {
	if r.Engines[spec.Containerd].Policy == "" {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), settleTimeout)
	defer cancel()
	return runningPods(ctx, func(c container) bool { return c.Launcher == launcher{r.Name, spec.Containerd}.id() && c.Policy == "" })
}

func runningPods(ctx context.Context, match func(container) bool) []string {
	var names []string
	for _, c := range containers() {
		if c.Engine == spec.Containerd && !c.InPod && c.ID != trialName && match(c) && c.mayRun(ctx) {
			names = append(names, c.podName())
		}
	}
	slices.Sort(names)
	return names
}
