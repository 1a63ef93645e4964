//go:build linux

// Package cluster runs Kubernetes and the Agent Sandbox controller in the lab.
// The control plane is a set of processes on the lab's router, and the nodes are
// lab hosts. The network plugin is the bridge, which ignores NetworkPolicies.
package cluster

import (
	"crypto/rand"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"

	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
)

// The cluster's addresses.
const (
	ServiceRange = "10.96.0.0/16"
	DNSAddress   = "10.96.0.10"
	apiService   = "10.96.0.1"
)

// A Cluster has fixed ports and ranges, so a lab holds one at a time.
type Cluster struct {
	// Kubeconfig is the path of an administrator's configuration.
	Kubeconfig string
	// Image is [lab.Busybox] in a registry. It sleeps.
	Image string

	dir, token string
	transport  *http.Transport
	nodes      []*lab.Host
}

// New starts the control plane, and stops it when the test ends. The files
// are added to Image.
func New(t lab.T, files ...map[string]string) *Cluster {
	t.Helper()
	lab.Require(t)
	if os.Getenv(kubernetesVariable) == "" {
		t.Fatalf("this test needs Kubernetes: call cluster.Prepare from TestMain")
	}
	sleeper, err := mutate.Config(lab.Busybox(t, files...), v1.Config{Cmd: []string{"sleep", "86400"}, Env: []string{"PATH=/usr/local/bin:/usr/bin:/bin"}})
	must(t, err)
	c := &Cluster{dir: tempDir(t), token: rand.Text(), transport: lab.PublicCA(t).Transport(), Image: lab.NewRegistry(t).Push(t, "busybox:1", sleeper)}
	c.writeCredentials(t)

	c.start(t, program("etcd"), "--data-dir=etcd", "--unsafe-no-fsync", "--log-level=warn")
	c.start(t, program("kube-apiserver"), "--etcd-servers=http://127.0.0.1:2379", "--advertise-address="+lab.Gateway.String(),
		"--tls-cert-file=server.crt", "--tls-private-key-file=server.key", "--token-auth-file=tokens", "--enable-priority-and-fairness=false",
		"--service-account-issuer=https://kubernetes.default.svc", "--service-account-key-file=server.key", "--service-account-signing-key-file=server.key",
		"--service-cluster-ip-range="+ServiceRange, "--kubelet-preferred-address-types=InternalIP")
	c.Await(t, "ok", "get", "--raw=/readyz")
	client := []string{"--kubeconfig=" + c.Kubeconfig, "--leader-elect=false"}
	c.start(t, program("kube-scheduler"), append(client, "--secure-port=0")...)
	// The tests remove nodes' programs and starve them of CPU, and no pod may be evicted for that.
	c.start(t, program("kube-controller-manager"), append(client, "--secure-port=0", "--root-ca-file=ca.crt", "--node-monitor-grace-period=1h")...)
	controller := os.Getenv(controllerVariable)
	c.Kubectl(t, "create", "--validate=false", "--filename="+filepath.Join(controller, "crds"))
	// kubectl fails at once on a definition that has no conditions yet.
	c.Await(t, "", "wait", "--for=condition=Established", "--timeout=2m", "crd", "--all")
	c.start(t, filepath.Join(controller, "agent-sandbox-controller"), append(client, "--extensions", "--metrics-bind-address=0", "--health-probe-bind-address=0")...)
	return c
}

func (c *Cluster) writeCredentials(t lab.T) {
	t.Helper()
	ca := lab.PublicCA(t)
	server := ca.Issue(t, lab.Gateway.String(), apiService)
	key, err := x509.MarshalPKCS8PrivateKey(server.PrivateKey)
	must(t, err)
	c.Kubeconfig = filepath.Join(c.dir, "kubeconfig")
	for name, content := range map[string][]byte{
		"ca.crt":     []byte(ca.PEM),
		"server.crt": pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate[0]}),
		"server.key": pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}),
		"tokens":     []byte(c.token + ",admin,admin,system:masters\n"),
		"kubeconfig": fmt.Appendf(nil, `{apiVersion: v1, kind: Config, current-context: lab,
  contexts: [{name: lab, context: {cluster: lab, user: admin}}],
  clusters: [{name: lab, cluster: {server: "https://%s:6443"}}],
  users: [{name: admin, user: {token: %q}}]}`, lab.Gateway, c.token),
	} {
		must(t, os.WriteFile(filepath.Join(c.dir, name), content, 0o600))
	}
}

// start runs a program of the control plane. A failed test shows the end of its log.
func (c *Cluster) start(t lab.T, path string, args ...string) {
	t.Helper()
	log, err := os.Create(filepath.Join(c.dir, filepath.Base(path)+".log"))
	must(t, err)
	defer log.Close()
	cmd := exec.Command(path, args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr, cmd.Env = c.dir, log, log, environment(c.dir)
	must(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
		if said, _ := os.ReadFile(log.Name()); t.Failed() {
			t.Logf("the log of %s ends:\n%s", filepath.Base(path), said[max(0, len(said)-1500):])
		}
	})
}

// environment leaves out the user's own cluster and proxy.
func environment(home string) []string {
	return []string{"HOME=" + home, "SSL_CERT_FILE=" + filepath.Join(home, "ca.crt"), "GOGC=200"}
}

// Command prepares kubectl.
func (c *Cluster) Command(args ...string) *exec.Cmd {
	cmd := exec.Command(program("kubectl"), append([]string{"--kubeconfig=" + c.Kubeconfig}, args...)...)
	cmd.Env = environment(c.dir)
	return cmd
}

// Try runs kubectl, which may fail.
func (c *Cluster) Try(t lab.T, args ...string) lab.Result {
	t.Helper()
	return lab.Capture(t, c.Command(args...))
}

// Kubectl runs kubectl, which must succeed, and returns its trimmed output.
func (c *Cluster) Kubectl(t lab.T, args ...string) string {
	t.Helper()
	result := c.Try(t, args...)
	if result.Code != 0 {
		t.Fatalf("kubectl %s: %s", strings.Join(args, " "), result)
	}
	return strings.TrimSpace(result.Stdout)
}

// Await repeats kubectl until it succeeds and its output has want.
func (c *Cluster) Await(t lab.T, want string, args ...string) {
	t.Helper()
	lab.Eventually(t, func() error {
		if result := c.Try(t, args...); result.Code != 0 || !strings.Contains(result.Stdout, want) {
			return fmt.Errorf("kubectl %s: want %q, got %s", strings.Join(args, " "), want, result)
		}
		return nil
	})
}

// AwaitReady waits until objects, such as pod/NAME, have the condition Ready.
func (c *Cluster) AwaitReady(t lab.T, objects ...string) {
	t.Helper()
	if result := c.Try(t, append([]string{"wait", "--for=condition=Ready", "--timeout=3m"}, objects...)...); result.Code != 0 {
		t.Fatalf("%s are not ready: %s\n%s", objects, result, c.Try(t, "events", "--types=Warning").Stdout)
	}
}

// Create creates the objects of a YAML stream.
func (c *Cluster) Create(t lab.T, manifests string) {
	t.Helper()
	cmd := c.Command("create", "--validate=false", "--filename=-")
	cmd.Stdin = strings.NewReader(manifests)
	if result := lab.Capture(t, cmd); result.Code != 0 {
		t.Fatalf("kubectl create: %s\n%s", result, manifests)
	}
}

// Request calls the API without the time that kubectl takes to start. The body is
// YAML, and the answer stays open until the test ends.
func (c *Cluster) Request(t lab.T, method, path, body string) *json.Decoder {
	t.Helper()
	request, err := http.NewRequest(method, "https://"+lab.Gateway.String()+":6443"+path, strings.NewReader(body))
	must(t, err)
	request.Header = http.Header{"Authorization": {"Bearer " + c.token}, "Content-Type": {"application/yaml"}}
	response, err := c.transport.RoundTrip(request)
	must(t, err)
	t.Cleanup(func() { _ = response.Body.Close() })
	if response.StatusCode >= http.StatusMultipleChoices {
		t.Fatalf("%s %s: %s", method, path, response.Status)
	}
	return json.NewDecoder(response.Body)
}

func tempDir(t lab.T) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "cluster")
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

func must(t lab.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("cluster: %v", err)
	}
}
