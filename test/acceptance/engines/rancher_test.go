//go:build linux

package engines_test

import (
	"fmt"
	"testing"

	"github.com/sandfleet/terraform-provider-sandfleet/test/harness"
	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
)

// startDistribution does to containerd what k3s and RKE2 document: it renders
// config.toml in the directory $1 from the first template there, and starts it.
const startDistribution = `#!/bin/sh
cd "$1"
cp base.toml config.toml
for template in config.toml.tmpl config-v3.toml.tmpl; do
	[ ! -e $template ] || sed -e '/{{ template "base" \. }}/{r base.toml' -e 'd}' $template >config.toml
done
exec containerd --config config.toml --address /run/k3s/containerd/containerd.sock --state /run/k3s/containerd
`

const baseV3 = `version = 3
[plugins.'io.containerd.cri.v1.images'.pinned_images]
  sandbox = "` + image + `"
[plugins.'io.containerd.cri.v1.runtime']
  restrict_oom_score_adj = true
  cni = { bin_dirs = ["/usr/lib/cni"], conf_dir = "/etc/cni/pods" }
`

// The lab has neither k3s nor RKE2. These hosts have their paths and units, around a real containerd.
func TestDistributionLayouts(t *testing.T) {
	t.Parallel()
	const socket = "/run/k3s/containerd/containerd.sock"
	layouts := []struct{ dir, idle, unit, base, template, owners string }{
		{"/var/lib/rancher/k3s/agent/etc/containerd/", "k3s", "k3s-agent", baseV3, "config-v3.toml.tmpl", ""},
		{"/var/lib/rancher/rke2/agent/etc/containerd/", "rke2-server", "rke2-agent", configTOML, "config.toml.tmpl", "{{ template \"base\" . }}\n[debug]\n  level = \"warn\"\n"},
	}
	var hosts []*lab.Host
	for _, l := range layouts {
		unit := fmt.Sprintf("[Service]\nExecStart=/usr/local/bin/start %s\nKillMode=process\nDelegate=yes\nType=notify\n", l.dir)
		host := newHost(t, lab.Containerd2, lab.File("/usr/local/bin/start", startDistribution, 0o755), lab.File(l.dir+"base.toml", l.base, 0o600),
			lab.File("/etc/systemd/system/"+l.idle+".service", unit, 0o644), lab.File("/etc/systemd/system/"+l.unit+".service", unit, 0o644))
		if l.owners != "" {
			host.WriteFile(t, l.dir+l.template, l.owners, 0o600)
		}
		host.Run(t, "systemctl start "+l.unit+" && ctr -a "+socket+" -n k8s.io images import "+imageFile)
		hosts = append(hosts, host)
	}
	tf := harness.New(t, harness.Provider(t), harness.Pool(hosts, "rollout = { batch_percent = 100 }"), registerContainerd(t, "unfiltered = true, require_running = true"))
	tf.Apply(t)
	tf.AssertEmptyPlan(t)
	for i, l := range layouts {
		assertHas(t, hosts[i].Run(t, "cat "+l.dir+l.template), l.owners+"\n# Managed by sandfleet.")
		assertFile(t, hosts[i], containerdFile, configTOML)
		k := newKubelet(t, hosts[i], socket)
		_, container := k.runPod(t, "sandboxed", "runsc")
		assertHas(t, k.exec(t, container, "uname -r"), "gvisor")
	}
	tf.Destroy(t)
	for i, l := range layouts {
		assertFile(t, hosts[i], l.dir+l.template, l.owners)
		hosts[i].Run(t, fmt.Sprintf("systemctl is-active %s && ! systemctl is-active %s && ! grep -r sandfleet %s", l.unit, l.idle, l.dir))
	}
	hosts[0].Run(t, "! ls "+layouts[0].dir+"*.tmpl")

	// With another data-dir, the host's own containerd must not be proven in its place.
	hosts[0].Run(t, "rm "+layouts[0].dir+"config.toml")
	tf.ApplyFails(t, "default data-dir")
	assertFile(t, hosts[0], containerdFile, configTOML)
}
