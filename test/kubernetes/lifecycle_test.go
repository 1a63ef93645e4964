//go:build linux && kubernetes

package kubernetes_test

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
)

func (w *world) assertLabelled(t *testing.T, want *lab.Host, more ...*lab.Host) {
	t.Helper()
	names := want.Name
	for _, node := range more {
		names += " " + node.Name
	}
	if got := w.Kubectl(t, "get", "nodes", "--selector=sandfleet/runtime-class=gvisor", "--output=jsonpath={.items[*].metadata.name}"); got != names {
		t.Errorf("the labelled nodes are %q, want %q", got, names)
	}
}

func (w *world) awaitWarm(t *testing.T) {
	t.Helper()
	w.Kubectl(t, "wait", "--for=jsonpath={.status.readyReplicas}=1", "--timeout=3m", "sandboxwarmpool/shell")
}

func (w *world) claim(t *testing.T) {
	w.assertLabelled(t, w.first)
	w.tf.AssertEmptyPlan(t)
	w.awaitWarm(t)
	warm := w.get(t, "sandboxes", ".items[*].metadata.name")
	w.Kubectl(t, "create", "--filename="+filepath.Join(w.tf.Dir, "claim.yaml"))
	w.AwaitReady(t, "sandboxclaim/task")
	if got := w.claimed(t); got != warm {
		t.Errorf("the claim got %q, and not the warm %q", got, warm)
	}
	w.assertSays(t, warm, "uname -r", "gvisor")
	w.assertSays(t, warm, "id -u", "65532")
	if overhead := w.get(t, "pod/"+warm, ".spec.overhead.memory"); overhead == "" {
		t.Error("the pod has no overhead")
	}
}

func (w *world) suspend(t *testing.T) {
	name := w.claimed(t)
	attachment := "find /run/sandfleet -name 'pod_default_" + name + "_*'"
	w.first.Run(t, attachment+" | grep .")
	w.Kubectl(t, "patch", "sandbox/"+name, "--type=merge", `--patch={"spec": {"operatingMode": "Suspended"}}`)
	w.hurry(t, name)
	w.Kubectl(t, "wait", "--for=condition=Suspended", "--timeout=3m", "sandbox/"+name)
	w.awaitNone(t, w.first, attachment)
	w.Kubectl(t, "patch", "sandbox/"+name, "--type=merge", `--patch={"spec": {"operatingMode": "Running"}}`)
	w.AwaitReady(t, "sandbox/"+name)
	w.assertSays(t, name, "wget -qO- http://packages.example.com", "")
	w.assertFails(t, name, "wget -qO- http://"+w.refused.Address, "refused")
}

// hurry ends the grace period of a pod that is being deleted, since sleep ignores SIGTERM.
func (w *world) hurry(t *testing.T, pod string) {
	t.Helper()
	w.Try(t, "wait", "--for=jsonpath={.metadata.deletionTimestamp}", "--timeout=1m", "pod/"+pod) // fails if it has gone
	w.Kubectl(t, "delete", "--ignore-not-found", "--grace-period=1", "--wait=false", "pod/"+pod)
}

// upgrade changes the release and ingress_cidrs under running pods.
func (w *world) upgrade(t *testing.T) {
	const releases = `for exe in /proc/[0-9]*/exe; do readlink $exe; done | grep /gvisor_sentry | sort -u | wc -l`
	daemon := "systemctl show --property=MainPID containerd"
	before, pod := w.first.Run(t, daemon), w.claimed(t)
	w.assertSays(t, pod, "echo kept >/tmp/mark", "")
	w.gvisor, w.ingress = w.nextGVisor, `["10.244.0.0/24", "fd00:244:1::/64"]`
	w.configure(t).Apply(t)

	w.assertSays(t, pod, "cat /tmp/mark && wget -qO- http://packages.example.com", "kept")
	w.assertAdmits(t, "stranger", "router")
	if now := w.first.Run(t, daemon); now != before {
		t.Errorf("containerd was restarted: %s, was %s", now, before)
	}
	// A container that starts now must use its pod's release, and its policy.
	w.Kubectl(t, "debug", "web", "--profile=baseline", "--image="+w.Image, "--container=late", "--", "sh", "-c",
		"wget -qO- http://"+w.refused.Address+" 2>&1; wget -qO/dev/null http://packages.example.com && echo allowed")
	w.Await(t, "refused\nallowed", "logs", "web", "--container=late")
	w.Create(t, w.pod("upgraded", onGVisor, ""))
	w.AwaitReady(t, "pod/upgraded")
	if running := w.first.Run(t, releases); running != "2" {
		t.Errorf("%s releases are running, want the old and the new", running)
	}
}

func (w *world) addNode(t *testing.T) {
	w.nodes = []*lab.Host{w.first, w.second}
	w.second.Run(t, "systemctl stop containerd")
	w.configure(t).ApplyFails(t, "containerd is stopped")
	w.assertLabelled(t, w.first)

	w.second.Run(t, "systemctl start containerd")
	w.tf.Apply(t)
	w.assertLabelled(t, w.first, w.second)
	w.Create(t, w.pod("tenant", onGVisor+on(w.second), ""))
	w.AwaitReady(t, "pod/tenant")
	w.assertSays(t, "tenant", "wget -qO- http://listed", "hello from router")
	w.assertFails(t, "tenant", "wget -qO- http://"+w.refused.Address, "refused")
}

func (w *world) removeNode(t *testing.T) {
	w.nodes = []*lab.Host{w.first}
	w.configure(t).ApplyFails(t, "default/tenant", "kubectl drain")
	w.assertSays(t, "tenant", "wget -qO- http://packages.example.com", "")
	w.assertLabelled(t, w.first)

	w.Kubectl(t, "drain", w.second.Name, "--force", "--grace-period=1", "--pod-selector=app!=router")
	w.awaitNone(t, w.second, "ls /run/sandfleet/containers")
	w.tf.Apply(t)
	w.assertRestored(t, w.second)
	w.assertSays(t, "router", "wget -qO- http://packages.example.com", "")
}

func (w *world) destroy(t *testing.T) {
	w.tf.Destroy(t)
	w.assertRestored(t, w.first)
	w.Kubectl(t, "delete", "--ignore-not-found", "--grace-period=1", "--timeout=2m", "pod/web") // the kubelet can still clear up
	if left := w.Kubectl(t, "get", "runtimeclasses,sandboxtemplates,sandboxwarmpools", "--output=name"); left != "" {
		t.Errorf("the cluster still has %s", left)
	}
}

func (w *world) assertRestored(t *testing.T, node *lab.Host) {
	t.Helper()
	left := node.Exec(t, `ls -d /opt/sandfleet /run/sandfleet /var/lib/sandfleet; grep sandfleet /etc/containerd/config.toml; grep " /run/sandfleet" /proc/1/mountinfo
		busybox ps | grep -E "[r]unsc-(sandbox|gofer)"; systemctl is-active --quiet containerd || echo containerd is down`).Stdout
	if strings.TrimSpace(left) != "" {
		t.Errorf("%s is not as it was:\n%s", node.Name, left)
	}
}
