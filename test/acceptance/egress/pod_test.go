//go:build linux && kubernetes

package egress_test

import (
	"fmt"
	"testing"

	"github.com/sandfleet/terraform-provider-sandfleet/test/cluster"
	"github.com/sandfleet/terraform-provider-sandfleet/test/harness"
	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
)

var nodeClients = lab.Clients.On(cluster.NodeLayer)

func init() {
	cluster.Prepare()
	labParts = append(labParts, nodeClients)
}

// The pod is root with every capability, and has the node's programs and authorities.
const leakingPod = `{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: gvisor}, handler: runsc}
---
{apiVersion: v1, kind: Pod, metadata: {name: leak}, spec: {runtimeClassName: gvisor,
  volumes: [{name: usr, hostPath: {path: /usr}}, {name: ssl, hostPath: {path: /etc/ssl}}],
  containers: [{name: main, image: %q, command: [/bin/sleep, infinity], securityContext: {capabilities: {add: [ALL]}}, volumeMounts: [
    {name: usr, mountPath: /usr}, {name: usr, mountPath: /lib, subPath: lib}, {name: usr, mountPath: /lib64, subPath: lib64}, {name: ssl, mountPath: /etc/ssl}]}]}}`

func TestPolicyInForceInAPod(t *testing.T) {
	c := cluster.New(t)
	w := newWorldOn(t, c.Join(t, nodeClients, withProbe(t)), harness.GVisor(t,
		"register = { containerd = { "+harness.WithPolicy+" } }", "shim = "+harness.Upload(lab.GVisorFile(t, lab.UnprivilegedShim))))
	c.Create(t, fmt.Sprintf(leakingPod, c.Image))
	c.AwaitReady(t, "pod/leak")
	w.testFromInside(t, box{host: w.host, prefix: []string{"kubectl", "exec", "--stdin", "leak", "--"}})
}
