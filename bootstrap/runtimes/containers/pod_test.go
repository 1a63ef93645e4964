//go:build linux

package containers

import (
	"errors"
	"fmt"
	"net/netip"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/layout"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/store"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
	"github.com/sandfleet/terraform-provider-sandfleet/test/layouttest"
)

// storedPods are containers' files of format 1, by ID. Never change one.
var storedPods = map[string]string{
	"filtered": `{"format":1,"bundle":"/old","platform":"systrap","policy":"strict","ingress_cidrs":["10.244.0.0/16"],"cluster_domain":"cluster.local",
		"launcher":"containerd.gvisor","engine":"containerd","id":"filtered","root":"/r","pod":{"namespace":"default","name":"web","netns":"/run/netns/cni-1"}}`,
	"member":   `{"format":1,"bundle":"/old","platform":"systrap","launcher":"containerd.gvisor","engine":"containerd","id":"member","root":"/r","in_pod":true}`,
	"nameless": `{"format":1,"bundle":"/old","platform":"systrap","launcher":"containerd.gvisor","engine":"containerd","id":"nameless","root":"/r"}`,
}

func storePods(t *testing.T) {
	t.Helper()
	layouttest.Root(t)
	for id, text := range storedPods {
		if err := store.WriteFile(filepath.Join(layout.Containers, "containerd-"+id, "container.json"), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
}

func TestPodsCountAsRunningWhileRunscCannotSay(t *testing.T) {
	storePods(t)
	if got := fmt.Sprint(RunningPods(t.Context())); got != "[default/web nameless]" {
		t.Errorf("got %s", got)
	}
}

func TestAContainerTakesItsPodsPolicy(t *testing.T) {
	storePods(t)
	want := settings{1, "/old", "systrap", "strict", []netip.Prefix{netip.MustParsePrefix("10.244.0.0/16")}, "cluster.local"}
	for _, now := range []string{"", "loose"} {
		c, oci := container{settings: settings{Policy: now}, Engine: spec.Containerd}, inPod("filtered", "dev.gvisor.spec.mount.shm.type")
		if err := c.joinPod(oci); err != nil || len(oci.Mounts) != 1 || !strings.HasSuffix(oci.Mounts[0].Source, "containerd-filtered/resolv.conf") {
			t.Errorf("got %v, with the mounts %v", err, oci.Mounts)
		}
		if diff := cmp.Diff(want, c.settings, cmpopts.EquateComparable(netip.Prefix{})); diff != "" {
			t.Errorf("(-want +got):\n%s", diff)
		}
	}
}

func inPod(id, annotation string) *ociConfig {
	return &ociConfig{Spec: specs.Spec{Annotations: map[string]string{"io.kubernetes.cri.sandbox-id": id, annotation: "x"}}}
}

func TestWaysRoundAPodsPolicyAreRefused(t *testing.T) {
	storePods(t)
	c := container{settings: settings{Policy: "strict"}, Engine: spec.Containerd}
	move := func(oci *ociConfig) error { _, err := oci.movePod("/ours", "/resolver"); return err }
	for _, refusal := range []struct {
		err  error
		want string
	}{
		{c.joinPod(inPod("unknown", "a")), "started without a policy"},
		{c.joinPod(inPod("nameless", "a")), "started without a policy"},
		{c.joinPod(inPod("filtered", "dev.gvisor.flag.host-uds")), "runsc's flags"},
		{move(inPod("new", "dev.gvisor.spec.rootfs.source")), "runsc's flags"},
	} {
		if refusal.err == nil || !strings.Contains(refusal.err.Error(), refusal.want) {
			t.Errorf("got %v, want %q", refusal.err, refusal.want)
		}
	}
	if err := move(inPod("new", "dev.gvisor.spec.cgroup-parent")); !errors.Is(err, errHostNetwork) {
		t.Errorf("a pod with no network namespace: %v", err)
	}
}

func TestTheLogNamesAPod(t *testing.T) {
	id := "4f1c2a9b" + strings.Repeat("0", 56)
	for p, want := range map[pod]string{
		{Namespace: "default", Name: "web.1"}:            "pod_default_web.1_4f1c2a9b",
		{Namespace: "a", Name: "../b\n"}:                 "pod_a_..-b-_4f1c2a9b",
		{Namespace: "a", Name: strings.Repeat("n", 253)}: "pod_a_" + strings.Repeat("n", 113) + "_4f1c2a9b",
	} {
		if got := p.attachment(id); got != want || len(got) > 128 {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
