//go:build linux

package cluster

import (
	_ "embed"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
)

// NodeLayer has containerd and the network plugins.
var NodeLayer = lab.Containerd2

//go:embed kubelet.sh
var kubeletScript string

const (
	// A lab host may not lower OOM scores, and shares a disk that may be nearly full.
	kubeletConfig = `apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
clusterDNS: [` + DNSAddress + `]
clusterDomain: cluster.local
cgroupDriver: cgroupfs
failCgroupV1: false
failSwapOn: false
oomScoreAdj: 0
evictionHard: {memory.available: 1Mi}
imageGCHighThresholdPercent: 100
makeIPTablesUtilChains: false
`
	// The size of the connection table belongs to the whole machine, and 0 leaves it alone.
	proxyConfig = `apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
clientConnection: {kubeconfig: /root/.kube/config}
mode: nftables
oomScoreAdj: 0
conntrack: {maxPerCore: 0, tcpEstablishedTimeout: 0s, tcpCloseWaitTimeout: 0s}
`
	containerdConfig = `version = 3
[plugins."io.containerd.cri.v1.images".pinned_images]
  sandbox = %q
[plugins."io.containerd.cri.v1.runtime"]
  restrict_oom_score_adj = true
  cni = { bin_dirs = ["/usr/lib/cni"], conf_dir = "/etc/cni/pods" }
`
	podNetwork = `{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "bridge", "bridge": "pods0", "isDefaultGateway": true,
  "ipam": {"type": "host-local", "ranges": [[{"subnet": %q}], [{"subnet": %q}]]}}]}`

	coreDNS = `
{apiVersion: v1, kind: ConfigMap, metadata: {name: coredns}, data: {Corefile: ".:53 {\n log\n kubernetes cluster.local\n forward . ` + lab.Resolver + `\n}\n"}}
---
{apiVersion: v1, kind: Service, metadata: {name: coredns}, spec: {clusterIP: ` + DNSAddress + `, selector: {app: coredns},
  ports: [{name: udp, port: 53, protocol: UDP}, {name: tcp, port: 53}]}}
---
{apiVersion: v1, kind: Pod, metadata: {name: coredns, labels: {app: coredns}}, spec: {nodeName: %s, dnsPolicy: Default,
  volumes: [{name: config, configMap: {name: coredns}}, {name: program, hostPath: {path: /usr/local/bin/coredns}}],
  containers: [{name: coredns, image: %q, command: [/coredns, -conf, /config/Corefile], readinessProbe: {tcpSocket: {port: 53}, periodSeconds: 1},
    volumeMounts: [{name: config, mountPath: /config}, {name: program, mountPath: /coredns}]}]}}`
)

// Join boots a node, and waits until it is ready. Its name in the cluster is its
// Name. It has kubectl, and the first one runs CoreDNS, as the pod "coredns".
func (c *Cluster) Join(t lab.T, options ...lab.Option) *lab.Host {
	t.Helper()
	first := len(c.nodes) == 0
	pods4, pods6 := fmt.Sprintf("10.244.%d.0/24", len(c.nodes)), fmt.Sprintf("fd00:244:%d::/64", len(c.nodes)+1)
	kubeconfig, err := os.ReadFile(c.Kubeconfig)
	must(t, err)
	programs := []string{program("kubelet"), program("kube-proxy"), program("kubectl")}
	if first {
		programs = append(programs, program("coredns"))
	}
	node := lab.NewHost(t, append(options, NodeLayer,
		lab.File("/usr/local/bin/start-kubelet", kubeletScript, 0o755),
		lab.BeforeBoot(func(root string) error {
			return exec.Command("cp", append(programs, filepath.Join(root, "usr/local/bin"))...).Run()
		}),
		lab.File("/root/.kube/config", string(kubeconfig), 0o600),
		lab.File("/etc/kubernetes/kubelet.yaml", kubeletConfig, 0o644),
		lab.File("/etc/kubernetes/proxy.yaml", proxyConfig, 0o644),
		lab.File("/etc/containerd/config.toml", fmt.Sprintf(containerdConfig, c.Image), 0o644),
		lab.File("/etc/cni/pods/pods.conflist", fmt.Sprintf(podNetwork, pods4, pods6), 0o644),
		lab.File("/etc/systemd/system/kubelet.service", "[Service]\nExecStart=start-kubelet\n", 0o644),
		lab.File("/etc/systemd/system/kube-proxy.service", "[Service]\nExecStart=kube-proxy --config=/etc/kubernetes/proxy.yaml\n", 0o644))...)
	c.nodes = append(c.nodes, node)
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("journal of %s:\n%s", node.Name, node.Exec(t, "for unit in kubelet kube-proxy containerd; do journalctl -q -o cat -n 12 -u $unit | cut -c -600; done").Stdout)
		}
	})
	node.Run(t, "echo 1 | tee /proc/sys/net/ipv4/ip_forward /proc/sys/net/ipv6/conf/all/forwarding && systemctl start containerd && systemctl start kubelet kube-proxy")
	// Pods on different nodes reach each other through the lab's router.
	must(t, exec.Command("ip", "route", "replace", pods4, "via", node.Address).Run())
	must(t, exec.Command("ip", "route", "replace", pods6, "via", node.Address6).Run())
	c.Kubectl(t, "wait", "--for=create", "--timeout=2m", "node/"+node.Name)
	c.AwaitReady(t, "node/"+node.Name)
	if first {
		c.Kubectl(t, "wait", "--for=create", "--timeout=2m", "serviceaccount/default")
		c.Create(t, fmt.Sprintf(coreDNS, node.Name, c.Image))
	}
	return node
}
