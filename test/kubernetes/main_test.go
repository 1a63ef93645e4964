//go:build linux && kubernetes

package kubernetes_test

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sandfleet/terraform-provider-sandfleet/test/cluster"
	"github.com/sandfleet/terraform-provider-sandfleet/test/harness"
	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
)

func TestMain(m *testing.M) {
	cluster.Prepare()
	harness.Main(m, cluster.NodeLayer)
}

const secret = "the-real-key"

// A world is a cluster of two nodes, the example, and the servers outside.
type world struct {
	*cluster.Cluster
	first, second *lab.Host
	tf            *harness.Workspace
	// allowed and refused differ only in the policy. api is in its requests.
	allowed, refused, api *lab.Server
	// nextGVisor is the release to upgrade to.
	nextGVisor string

	// What the next apply asks for.
	nodes   []*lab.Host
	gvisor  string
	ingress string
}

func TestCluster(t *testing.T) {
	w := newWorld(t)
	w.configure(t).Apply(t)
	type step struct {
		name string
		run  func(*testing.T)
	}
	// Each step leaves pods that later ones use, except that speed can run alone.
	steps := []step{
		{"claim", w.claim}, {"egress", w.egress}, {"ingress", w.connectionsIn}, {"refusals", w.refusals}, {"suspend", w.suspend},
		{"upgrade", w.upgrade}, {"add a node", w.addNode}, {"remove a node", w.removeNode},
	}
	if !testing.Short() {
		steps = append(steps, step{"speed", w.speed}, step{"destroy", w.destroy})
	}
	for _, step := range steps {
		if !t.Run(step.name, step.run) {
			t.Log(w.Try(t, "get", "pods", "--output=wide").Stdout, w.first.Exec(t, "sandfleet egress log | tail -n 30").Stdout)
		}
	}
}

func newWorld(t *testing.T) *world {
	t.Helper()
	w := &world{Cluster: cluster.New(t, httpsClient(t)), tf: harness.NewEmpty(t), gvisor: cluster.GVisor(t, "first"), ingress: `["10.244.1.0/24", "fd00:244:2::/64"]`}
	w.first, w.second = w.Join(t), w.Join(t)
	w.nextGVisor = cluster.GVisor(t, "second")
	w.nodes = []*lab.Host{w.first}
	w.allowed, w.refused, w.api = lab.NewServer(t, "packages.example.com"), lab.NewServer(t, "paste.example.com"), lab.NewServer(t, "api.example.com")
	w.allowed.HTTP(t, 80, nil)
	w.refused.HTTP(t, 80, nil)
	w.api.HTTPS(t, 443, http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
		fmt.Fprintln(out, "authorized:", r.Header.Get("Authorization") == "Bearer "+secret)
	}))

	for _, dir := range []string{"examples/kubernetes", "modules/kubernetes-nodes"} {
		if err := os.CopyFS(filepath.Join(w.tf.Dir, dir), os.DirFS(filepath.Join(harness.Root(t), dir))); err != nil {
			t.Fatal(err)
		}
	}
	w.tf.Dir = filepath.Join(w.tf.Dir, "examples/kubernetes")
	w.tf.Env = []string{"SANDFLEET_SSH_USER=" + lab.Login, "SANDFLEET_SSH_PRIVATE_KEY_FILE=" + lab.ClientKey(t).File, "API_KEY=" + secret}
	w.configure(t).Init(t, "-plugin-dir="+harness.ProviderMirror(t), "-plugin-dir="+cluster.ProviderMirror())
	return w
}

// httpsClient builds "get URL" for the pods' image, since busybox checks no certificates.
func httpsClient(t *testing.T) map[string]string {
	t.Helper()
	lab.Require(t)
	path := filepath.Join(t.TempDir(), "get")
	if result := lab.Capture(t, exec.Command("env", "CGO_ENABLED=0", "go", "build", "-trimpath", "-buildvcs=false", "-ldflags=-s -w", "-o", path, "../acceptance/requests/testdata/get")); result.Code != 0 {
		t.Fatal(result)
	}
	program, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return map[string]string{"/bin/get": string(program)}
}

// configure gives the example its variables, and its module what the lab and the steps need.
func (w *world) configure(t *testing.T) *harness.Workspace {
	t.Helper()
	var nodes []string
	for _, node := range w.nodes {
		nodes = append(nodes, node.Name+" = "+harness.Host(node))
	}
	w.tf.WriteFile(t, "terraform.tfvars", fmt.Sprintf("nodes = { %s }\nimage = %q\nkubeconfig = %q\n", strings.Join(nodes, ", "), w.Image, w.Kubeconfig))
	w.tf.WriteFile(t, "lab_override.tf", fmt.Sprintf(`module "nodes" {
  gvisor        = { source = %s }
  rollout       = { drain_timeout = "1s" }
  ingress_cidrs = %s
  credentials   = { api = { value_env = "API_KEY", env = "API_KEY" } }
  egress = {
    allow = [
      { domains = ["packages.example.com"], ports = [80] },
      { domains = ["listed.default.svc.cluster.local"], cidrs = [%q], ports = [80] },
    ]
    requests = [{ domains = ["api.example.com"], methods = ["GET"], paths = ["/allowed"], credential = "api" }]
  }
}`, harness.Upload(w.gvisor), w.ingress, cluster.ServiceRange))
	return w.tf
}

// pod describes a pod with one container. Both extras are fields, each followed by a comma.
func (w *world) pod(name, specExtra, containerExtra string) string {
	return fmt.Sprintf(`---
{apiVersion: v1, kind: Pod, metadata: {name: %s, labels: {app: %[1]s}}, spec: {%s terminationGracePeriodSeconds: 0, containers: [{%s name: main, image: %q}]}}
`, name, specExtra, containerExtra, w.Image)
}

const onGVisor = "runtimeClassName: gvisor,"

func on(node *lab.Host) string { return "nodeSelector: {kubernetes.io/hostname: " + node.Name + "}," }

func (w *world) get(t *testing.T, object, path string) string {
	t.Helper()
	return w.Kubectl(t, "get", object, "--output=jsonpath={"+path+"}")
}

// claimed returns the name of the sandbox that the example's claim got, which is its pod's too.
func (w *world) claimed(t *testing.T) string {
	t.Helper()
	return w.get(t, "sandboxclaim/task", ".status.sandbox.name")
}

// assertSays runs a script in a pod, which must succeed and print want.
func (w *world) assertSays(t *testing.T, pod, script, want string) {
	t.Helper()
	if result := w.Try(t, "exec", pod, "--", "sh", "-c", script); result.Code != 0 || !strings.Contains(result.Stdout, want) {
		t.Errorf("%s: %s: want %q, got %s", pod, script, want, result)
	}
}

// assertFails runs a script in a pod, which must fail and give why as its error.
func (w *world) assertFails(t *testing.T, pod, script, why string) {
	t.Helper()
	if result := w.Try(t, "exec", pod, "--", "sh", "-c", script); result.Code == 0 || !strings.Contains(result.Stdout+result.Stderr, why) {
		t.Errorf("%s: %s: want a failure with %q, got %s", pod, script, why, result)
	}
}
