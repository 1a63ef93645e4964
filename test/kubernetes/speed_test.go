//go:build linux && kubernetes

package kubernetes_test

import (
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/sandfleet/terraform-provider-sandfleet/test/harness"
	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
)

const rounds = 15

// speed only reports. Its node has gVisor twice, with a policy and without, and a warm profile.
func (w *world) speed(t *testing.T) {
	node := w.Join(t)
	runtime := func(name, network string) string {
		return fmt.Sprintf("resource \"sandfleet_gvisor_runtime\" %q {\npool = sandfleet_host_pool.test.ref\nname = %[1]q\nsource = %s\nregister = { containerd = { name = %[1]q, %[3]s } }\n}\n",
			name, harness.Upload(w.gvisor), network)
	}
	harness.New(t, harness.Provider(t), harness.Pool([]*lab.Host{node}), harness.Policy(`allow = [{ domains = ["packages.example.com"] }]`),
		runtime("test", harness.WithPolicy), runtime("unfiltered", "unfiltered = true"), harness.Image(t),
		harness.Profile(harness.WithPolicy, "warm_per_host = 1", "limits = { cpus = 0.5, memory_mib = 256 }")).Apply(t)
	for _, handler := range []string{"test", "unfiltered", "runc"} {
		w.Create(t, fmt.Sprintf("{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: %s}, handler: %[1]s}", handler))
		defer w.Kubectl(t, "delete", "runtimeclass/"+handler)
	}

	compare(t, "a warm claim, from the request until it is ready, to a warm sandfleet create",
		func(name string) time.Duration { return w.timeClaim(t, name) }, func(string) time.Duration { return timeCreate(t, node) })
	compare(t, "a pod, from the request until it is ready, with a policy to without",
		func(name string) time.Duration { return w.timePod(t, node, name, "test") }, func(name string) time.Duration { return w.timePod(t, node, name, "unfiltered") })
	for _, handler := range []string{"test", "runc"} {
		w.reportIdle(t, node, handler)
	}

	node.Run(t, "systemctl stop kubelet") // it would remove pods that it did not start
	conn, err := grpc.NewClient("unix://"+node.Path("/run/containerd/containerd.sock"), grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	client := cri.NewRuntimeServiceClient(conn)
	compare(t, "containerd's part of that, with a policy to without",
		func(name string) time.Duration { return w.timeCalls(t, client, name, "test") }, func(name string) time.Duration { return w.timeCalls(t, client, name, "unfiltered") })
}

// compare runs two measurements in turn, each with a new name, and logs their medians.
func compare(t *testing.T, what string, measurements ...func(name string) time.Duration) {
	t.Helper()
	var times [2][]time.Duration
	for round := range 2 * rounds {
		which := (round + round/2) % 2 // each goes first as often as the other
		name, _, _ := strings.Cut(lab.UniqueName("timed"), ".")
		times[which] = append(times[which], measurements[which](name))
	}
	median := func(all []time.Duration) time.Duration { return slices.Sorted(slices.Values(all))[len(all)/2] }
	ours, theirs := median(times[0]), median(times[1])
	t.Logf("%s: %s to %s, ratio %.2f", what, ours.Round(time.Millisecond/10), theirs.Round(time.Millisecond/10), float64(ours)/float64(theirs))
}

// timeReady creates an object in a collection, and times it until it is ready.
func (w *world) timeReady(t *testing.T, collection, name, manifest string) time.Duration {
	t.Helper()
	changes := w.Request(t, http.MethodGet, collection+"?watch=1&resourceVersion=0&timeoutSeconds=180&fieldSelector=metadata.name="+name, "")
	started := time.Now()
	w.Request(t, http.MethodPost, collection, manifest)
	for {
		var change struct {
			Object struct {
				Status struct {
					Conditions []struct{ Type, Status string }
				}
			}
		}
		if err := changes.Decode(&change); err != nil {
			t.Fatalf("%s did not become ready: %v", name, err)
		}
		if slices.Contains(change.Object.Status.Conditions, struct{ Type, Status string }{"Ready", "True"}) {
			return time.Since(started)
		}
	}
}

func (w *world) timeClaim(t *testing.T, name string) time.Duration {
	t.Helper()
	took := w.timeReady(t, "/apis/extensions.agents.x-k8s.io/v1beta1/namespaces/default/sandboxclaims", name,
		"{apiVersion: extensions.agents.x-k8s.io/v1beta1, kind: SandboxClaim, metadata: {name: "+name+"}, spec: {warmPoolRef: {name: shell}}}")
	pod := w.get(t, "sandboxclaim/"+name, ".status.sandbox.name")
	w.Kubectl(t, "delete", "sandboxclaim/"+name)
	w.hurry(t, pod)
	w.awaitNone(t, w.first, "find /run/sandfleet -name 'pod_default_"+pod+"_*'")
	w.awaitWarm(t)
	return took
}

func timeCreate(t *testing.T, node *lab.Host) time.Duration {
	t.Helper()
	const awaitWarm = `until sandfleet status --prometheus | grep -q 'state="warm"} 1$'; do sleep 0.2; done`
	said := node.Run(t, awaitWarm+`; a=$(date +%s%N); id=$(sandfleet create test); b=$(date +%s%N); sandfleet kill $id >/dev/null; `+awaitWarm+`; echo $((b - a))`)
	took, _ := strconv.Atoi(said)
	return time.Duration(took)
}

func (w *world) timePod(t *testing.T, node *lab.Host, name, class string) time.Duration {
	t.Helper()
	took := w.timeReady(t, "/api/v1/namespaces/default/pods", name, w.pod(name, on(node)+"runtimeClassName: "+class+",", ""))
	w.Kubectl(t, "delete", "--grace-period=1", "pod/"+name)
	return took
}

// timeCalls makes the kubelet's calls for a pod with one container.
func (w *world) timeCalls(t *testing.T, client cri.RuntimeServiceClient, name, handler string) time.Duration {
	t.Helper()
	check := func(err error) {
		if err != nil {
			t.Fatal(err)
		}
	}
	config := &cri.PodSandboxConfig{Metadata: &cri.PodSandboxMetadata{Name: name, Uid: name, Namespace: "default"}, Linux: &cri.LinuxPodSandboxConfig{}}
	started := time.Now()
	pod, err := client.RunPodSandbox(t.Context(), &cri.RunPodSandboxRequest{Config: config, RuntimeHandler: handler})
	check(err)
	container, err := client.CreateContainer(t.Context(), &cri.CreateContainerRequest{
		PodSandboxId: pod.PodSandboxId, SandboxConfig: config, Config: &cri.ContainerConfig{Metadata: &cri.ContainerMetadata{Name: "main"}, Image: &cri.ImageSpec{Image: w.Image}},
	})
	check(err)
	_, err = client.StartContainer(t.Context(), &cri.StartContainerRequest{ContainerId: container.ContainerId})
	check(err)
	took := time.Since(started)
	_, err = client.RemovePodSandbox(t.Context(), &cri.RemovePodSandboxRequest{PodSandboxId: pod.PodSandboxId})
	check(err)
	return took
}

// reportIdle reads the cgroup of a pod that sleeps. gVisor's overhead is the difference from runc.
func (w *world) reportIdle(t *testing.T, node *lab.Host, class string) {
	t.Helper()
	w.Create(t, w.pod("idle", on(node)+"runtimeClassName: "+class+",", ""))
	w.AwaitReady(t, "pod/idle")
	t.Logf("an idle pod of the class %s: %s", class, node.Run(t, `pod=`+w.get(t, "pod/idle", ".metadata.uid")+`
		file() { find /sys/fs/cgroup -path "*/pod$pod/$1" -o -path "*/pod$pod/$2"; }
		microseconds() { cat $(file cpuacct.usage cpu.stat) | awk 'NF == 1 { print int($1 / 1000) } $1 == "usage_usec" { print $2 }' | head -n 1; }
		sleep 3; before=$(microseconds); sleep 10
		echo "$((($(microseconds) - before) / 10)) millionths of a CPU, $(($(cat $(file memory.usage_in_bytes memory.current)) >> 20)) MiB"`))
	w.Kubectl(t, "delete", "--grace-period=1", "pod/idle")
}
