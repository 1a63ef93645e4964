//go:build linux && kubernetes

package kubernetes_test

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/sandfleet/terraform-provider-sandfleet/test/cluster"
	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
)

// serves is a container's command. Port 81 is bound to the pod's address alone.
const serves = `env: [{name: IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}], readinessProbe: {httpGet: {port: 80}, periodSeconds: 1, timeoutSeconds: 30},
  command: [sh, -c, "cd /tmp; echo hello from $HOSTNAME | tee index.html; httpd -p $IP:81; httpd -f"],`

func service(name string) string {
	return fmt.Sprintf("---\n{apiVersion: v1, kind: Service, metadata: {name: %s}, spec: {selector: {app: router}, ports: [{port: 80}]}}\n", name)
}

func (w *world) egress(t *testing.T) {
	w.Create(t, w.pod("router", on(w.second), serves)+w.pod("stranger", on(w.first), "")+service("listed")+service("unlisted"))
	w.AwaitReady(t, "pod/router", "pod/stranger", "pod/coredns")
	pod, banner := w.claimed(t), "nc -w 60 "+w.first.Address+" 22 </dev/null"

	// Other pods are untouched, so each refusal below is the policy's.
	w.Await(t, "hello from router", "exec", "stranger", "--", "sh", "-c", "timeout 5 wget -qO/dev/null http://listed && timeout 5 wget -qO- http://unlisted")
	w.assertSays(t, "stranger", banner, "SSH-")
	w.assertSays(t, "stranger", "wget -qO- http://paste.example.com", "")
	visits := len(w.refused.Visits())

	w.assertSays(t, pod, "wget -qO- http://packages.example.com", "")
	for _, name := range []string{"listed.default.svc.cluster.local", "listed.default", "listed"} {
		w.assertSays(t, pod, "wget -qO- http://"+name, "hello from router")
	}
	w.assertFails(t, pod, "wget -qO- http://unlisted", "bad address")
	w.assertFails(t, pod, "wget -qO- http://paste.example.com", "bad address")
	w.assertFails(t, pod, banner, "refused")
	for _, address := range []string{w.refused.Address, w.get(t, "service/unlisted", ".spec.clusterIP"), w.get(t, "pod/router", ".status.podIP")} {
		w.assertFails(t, pod, "wget -qO- http://"+address, "refused")
	}
	w.assertFails(t, pod, "nslookup -timeout=1 -retry=1 secret.example.com "+cluster.DNSAddress, "")
	if asked := w.Kubectl(t, "logs", "coredns"); strings.Contains(asked, "secret.example.com") || !strings.Contains(asked, "listed.default") || len(w.refused.Visits()) > visits {
		t.Errorf("something got out: %v\n%s", w.refused.Visits(), asked)
	}

	w.assertSays(t, pod, "echo $API_KEY", "sandfleet-placeholder-api")
	w.assertSays(t, pod, "get https://api.example.com/allowed", "authorized: true")
	w.assertSays(t, pod, "get https://api.example.com/other", "egress policy")

	line := regexp.MustCompile(`pod_default_` + pod + `_[0-9a-f]{8} .*paste\.example\.com`)
	lab.Eventually(t, func() error {
		if log := w.first.Run(t, "sandfleet egress log"); !line.MatchString(log) {
			return fmt.Errorf("the log does not name the pod:\n%s", log)
		}
		return nil
	})
}

func (w *world) connectionsIn(t *testing.T) {
	w.Create(t, w.pod("web", onGVisor+on(w.first), serves))
	w.AwaitReady(t, "pod/web") // by its probe
	w.Await(t, "hello from web", "logs", "web")
	w.assertAdmits(t, "router", "stranger")
	w.assertSays(t, "router", "wget -qO- http://"+w.get(t, "pod/web", ".status.podIP")+":81", "hello from web")

	forward := w.Command("port-forward", "--address=127.0.0.1", "web", ":80")
	said, _ := forward.StdoutPipe()
	if err := forward.Start(); err != nil {
		t.Fatal(err)
	}
	defer func() { _, _ = forward.Process.Kill(), forward.Wait() }()
	first, _ := bufio.NewReader(said).ReadString('\n')
	response, err := http.Get("http://" + regexp.MustCompile(`127\.0\.0\.1:\d+`).FindString(first))
	if err != nil {
		t.Fatalf("port-forward said %q: %v", first, err)
	}
	defer response.Body.Close()
	if body, _ := io.ReadAll(response.Body); string(body) != "hello from web\n" {
		t.Errorf("port-forward gave %q", body)
	}
}

// assertAdmits checks which of two pods can connect to "web", in both address families.
func (w *world) assertAdmits(t *testing.T, admitted, kept string) {
	t.Helper()
	addresses := strings.Fields(w.get(t, "pod/web", ".status.podIPs[*].ip"))
	if len(addresses) != 2 {
		t.Errorf("the pod has the addresses %v", addresses)
	}
	for _, address := range addresses {
		url := "http://" + net.JoinHostPort(address, "80")
		w.assertSays(t, admitted, "wget -qO- "+url, "hello from web")
		w.assertSays(t, kept, "timeout 3 wget -qO- "+url+"; echo $?", "143") // no answer until SIGTERM
	}
}

// refusals checks that a pod which cannot be filtered does not start, and leaves nothing.
func (w *world) refusals(t *testing.T) {
	w.Create(t, w.pod("host-network", onGVisor+"hostNetwork: true,", ""))
	w.Await(t, "the host's network cannot be filtered", "events", "--for=pod/host-network")
	w.Kubectl(t, "delete", "pod/host-network")

	w.first.Run(t, "cd /var/lib/sandfleet/egress && mv policies policies.away")
	w.Create(t, w.pod("no-policy", onGVisor, ""))
	w.Await(t, "find the egress policy", "events", "--for=pod/no-policy")
	w.Kubectl(t, "delete", "pod/no-policy")
	w.first.Run(t, "cd /var/lib/sandfleet/egress && mv policies.away policies")
	w.awaitNone(t, w.first, "grep -rlE 'host-network|no-policy' /run/sandfleet/containers --include=*.json")
}

// awaitNone waits until a script prints nothing.
func (w *world) awaitNone(t *testing.T, node *lab.Host, script string) {
	t.Helper()
	lab.Eventually(t, func() error {
		if left := node.Exec(t, script).Stdout; left != "" {
			return fmt.Errorf("%s: %s", script, left)
		}
		return nil
	})
}
