//go:build linux

package engines_test

import (
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/sandfleet/terraform-provider-sandfleet/test/harness"
	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
)

// A kubelet makes the calls that Kubernetes makes.
type kubelet struct{ cri.RuntimeServiceClient }

func newKubelet(t *testing.T, host *lab.Host, socket string) kubelet {
	t.Helper()
	conn, err := grpc.NewClient("unix://"+host.Path(socket),
		grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithDefaultCallOptions(grpc.WaitForReady(true)))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	return kubelet{cri.NewRuntimeServiceClient(conn)}
}

func podConfig(name string) *cri.PodSandboxConfig {
	return &cri.PodSandboxConfig{Metadata: &cri.PodSandboxMetadata{Name: name, Uid: name, Namespace: "default"}, Linux: &cri.LinuxPodSandboxConfig{}}
}

// runPod starts a pod with one container, and returns the IDs of both.
func (k kubelet) runPod(t *testing.T, name, handler string) (pod, container string) {
	t.Helper()
	sandbox, err := k.RunPodSandbox(t.Context(), &cri.RunPodSandboxRequest{Config: podConfig(name), RuntimeHandler: handler})
	if err != nil {
		t.Fatal(err)
	}
	if container, err = k.runContainer(t, sandbox.PodSandboxId, name, "main"); err != nil {
		t.Fatal(err)
	}
	return sandbox.PodSandboxId, container
}

func (k kubelet) runContainer(t *testing.T, pod, podName, name string) (string, error) {
	t.Helper()
	created, err := k.CreateContainer(t.Context(), &cri.CreateContainerRequest{
		PodSandboxId:  pod,
		SandboxConfig: podConfig(podName),
		Config:        &cri.ContainerConfig{Metadata: &cri.ContainerMetadata{Name: name}, Image: &cri.ImageSpec{Image: image}},
	})
	if err == nil {
		_, err = k.StartContainer(t.Context(), &cri.StartContainerRequest{ContainerId: created.ContainerId})
	}
	return created.GetContainerId(), err
}

func (k kubelet) exec(t *testing.T, container, script string) string {
	t.Helper()
	result, err := k.ExecSync(t.Context(), &cri.ExecSyncRequest{ContainerId: container, Cmd: []string{"sh", "-c", script}, Timeout: 60})
	if err != nil || result.ExitCode != 0 {
		t.Fatalf("%s: %v, %v", script, result, err)
	}
	return string(result.Stdout)
}

func TestContainerd(t *testing.T) {
	t.Parallel()
	host := newHost(t, lab.Containerd2)
	// Docker's own packages tie the two units together like this.
	host.WriteFile(t, "/etc/systemd/system/dependent.service", "[Unit]\nRequires=containerd.service\n[Service]\nExecStart=sleep 3600\n", 0o644)
	host.Run(t, "systemctl daemon-reload && systemctl start containerd dependent && ctr -n k8s.io images import "+imageFile)
	dependent := mainPID(t, host, "dependent")
	k := newKubelet(t, host, "/run/containerd/containerd.sock")
	_, bystander := k.runPod(t, "bystander", "")
	pool := harness.Provider(t) + harness.Pool([]*lab.Host{host})
	tf := harness.New(t, pool, registerContainerd(t, "unfiltered = true"))
	tf.Apply(t)
	tf.AssertEmptyPlan(t)

	assertHas(t, host.Run(t, "cat "+containerdFile), configTOML)
	k.exec(t, bystander, "true")
	k.runPod(t, "default-runtime", "")
	if now := mainPID(t, host, "dependent"); now != dependent {
		t.Errorf("a unit that requires containerd was restarted: pid %s, was %s", now, dependent)
	}
	pod, container := k.runPod(t, "sandboxed", "runsc")
	assertHas(t, k.exec(t, container, "dmesg"), "Starting gVisor")
	assertHas(t, k.exec(t, container, "ip address"), "10.99.0.")
	// The shim looks there to recognise a sandbox that it must kill.
	host.Run(t, `for exe in /proc/[0-9]*/exe; do test $exe -ef /opt/sandfleet/engines/containerd.gvisor/gvisor-bin/gvisor_sentry && exit; done; false`)

	// A policy binds the pods that start after it, and apply names the others.
	web := newWeb(t)
	tf.Write(t, pool, web.policy(), registerContainerd(t, harness.WithPolicy))
	tf.Apply(t).AssertSays(t, "stay unfiltered", "default/sandboxed")
	if _, err := k.runContainer(t, pod, "sandboxed", "late"); err == nil || !strings.Contains(err.Error(), "started without a policy") {
		t.Errorf("a container that joins an unfiltered pod: %v", err)
	}
	filtered, container := k.runPod(t, "filtered", "runsc")
	assertHas(t, k.exec(t, container, "wget -qO/dev/null http://"+web.allowed.Name+" && ! wget http://"+web.denied.Address+" 2>&1"), "refused")
	for _, id := range []string{pod, filtered} {
		if _, err := k.RemovePodSandbox(t.Context(), &cri.RemovePodSandboxRequest{PodSandboxId: id}); err != nil {
			t.Fatal(err)
		}
	}
	assertForgotten(t, host)
	if result := tf.AssertEmptyPlan(t); result.Says("stay unfiltered") {
		t.Errorf("the warning has outlived the pod: %s", result)
	}

	k.runPod(t, "left-running", "runsc")
	tf.Destroy(t)
	assertFile(t, host, containerdFile, configTOML)
	k.exec(t, bystander, "true")
	host.Run(t, `! busybox ps | grep -E "[r]unsc-(sandbox|gofer)"`)
	_, err := k.RunPodSandbox(t.Context(), &cri.RunPodSandboxRequest{Config: podConfig("late"), RuntimeHandler: "runsc"})
	if err == nil || !strings.Contains(err.Error(), `no runtime for "runsc"`) {
		t.Errorf("after destroy: %v", err)
	}
}
