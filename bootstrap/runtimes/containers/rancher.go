//go:build linux

package containers

import (
	"bytes"
	"context"
	"errors"
	"path/filepath"
	"slices"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/layout"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/runtimes/containers/config"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// A distribution of Kubernetes runs a containerd of its own, and renders its
// config.toml from a template at each start.
type distribution struct {
	dir   string
	units []service
}

var distributions = []distribution{
	{"/var/lib/rancher/k3s/agent/etc/containerd", []service{"k3s.service", "k3s-agent.service"}},
	{"/var/lib/rancher/rke2/agent/etc/containerd", []service{"rke2-server.service", "rke2-agent.service"}},
}

const distributionSocket = "/run/k3s/containerd/containerd.sock"

// templates returns both of the distribution's templates, first the one that it
// reads or would read. Making the newer one would hide an owner's older one.
func (d distribution) templates(rendered []byte) []configFile {
	files := []configFile{
		{filepath.Join(d.dir, "config-v3.toml.tmpl"), config.Template{Version: 3, Rendered: rendered}},
		{filepath.Join(d.dir, "config.toml.tmpl"), config.Template{Version: 2, Rendered: rendered}},
	}
	if !exists(files[0].path) && (exists(files[1].path) || config.ContainerdVersion(rendered) == 2) {
		slices.Reverse(files)
	}
	return files
}

// unit returns the distribution's unit that runs, or else one that is installed, or "".
func (d distribution) unit(ctx context.Context) (unit service, running bool) {
	for _, candidate := range d.units {
		if state, err := candidate.state(ctx); state == "active" || state == "activating" {
			return candidate, true
		} else if err == nil && unit == "" {
			unit = candidate
		}
	}
	return unit, false
}

// findContainerds returns every place that may hold our entry. The first is the
// one to register with: a running distribution, then a stopped one, then the
// host's own containerd. The host's own comes before a stopped distribution if it
// already has our entry.
func findContainerds() []containerd {
	ctx, cancel := context.WithTimeout(context.Background(), settleTimeout)
	defer cancel()
	own := containerd{"containerd.service", "/run/containerd/containerd.sock", configFile{"/etc/containerd/config.toml", config.Containerd{}}}
	var running, stopped, unused []containerd
	for _, d := range distributions {
		rendered, _ := readOptional(filepath.Join(d.dir, "config.toml"))
		if rendered == nil {
			continue
		}
		unit, runs := d.unit(ctx)
		for i, template := range d.templates(rendered) {
			switch c := (containerd{unit, distributionSocket, template}); {
			case i > 0 || unit == "":
				unused = append(unused, c)
			case runs:
				running = append(running, c)
			default:
				stopped = append(stopped, c)
			}
		}
	}
	if text, _ := readOptional(own.config.path); bytes.Contains(text, []byte(layout.Launchers)) {
		return slices.Concat(running, []containerd{own}, stopped, unused)
	}
	return slices.Concat(running, stopped, []containerd{own}, unused)
}

// checkKubelets fails if a distribution runs that findContainerds has not found.
// Its kubelet would never see an entry in the host's own containerd.
func (c containerd) checkKubelets(ctx context.Context) error {
	if c.socket == distributionSocket {
		return nil
	}
	if _, err := (containerd{socket: distributionSocket}).call(ctx, versionMethod, nil); err != nil {
		return nil //nolint:nilerr // none runs
	}
	return spec.Fail("find the kubelet's containerd", errors.New("k3s or RKE2 runs here, with a directory or a unit that sandfleet does not know"),
		"Use its default data-dir and unit name.")
}
