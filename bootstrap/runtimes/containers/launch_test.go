//go:build linux

package containers

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/opencontainers/runtime-spec/specs-go"
)

func TestOurFlagsComeLast(t *testing.T) {
	for line, want := range map[string]string{
		"--root /r --log create --log-format json create --bundle /b id": "--root /r --log create --log-format json OURS create --bundle /b id",
		"--systemd-cgroup --network=host start id":                       "--systemd-cgroup --network=host OURS start id",
		"--version": "--version",
		"--root":    "--root",
	} {
		if got := strings.Join(parseCall(strings.Fields(line)).arguments("OURS"), " "); got != want {
			t.Errorf("%q became %q, want %q", line, got, want)
		}
	}
}

func TestFlagValue(t *testing.T) {
	for _, line := range []string{"--bundle /b id", "--bundle=/b id", "-b /b id", "--bundle /a --pid-file bundle -b=/b id"} {
		if got := flagValue(strings.Fields(line), "bundle", "b"); got != "/b" {
			t.Errorf("%q gave %q", line, got)
		}
	}
}

func joining(path string) *specs.Linux {
	return &specs.Linux{Namespaces: []specs.LinuxNamespace{{Type: specs.PIDNamespace}, {Type: specs.NetworkNamespace, Path: path}}}
}

func TestOwnNetworkLeavesOthersNamespaces(t *testing.T) {
	b := ociConfig{Spec: specs.Spec{Linux: joining("/proc/7/ns/net"), Mounts: []specs.Mount{{Destination: "/etc//resolv.conf"}, {Destination: "/data"}}}}
	offered, err := b.ownNetwork("/ours")
	if offered != "/proc/7/ns/net" || err != nil {
		t.Fatalf("got %q, %v", offered, err)
	}
	want := specs.Spec{Linux: joining(""), Mounts: []specs.Mount{
		{Destination: "/data"},
		{Destination: resolvConf, Type: "bind", Source: "/ours", Options: []string{"bind", "ro"}},
	}}
	if diff := cmp.Diff(want, b.Spec); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestOwnNetworkRefusesWaysRound(t *testing.T) {
	for want, config := range map[string]specs.Spec{
		"host's network": {Linux: &specs.Linux{}},
		"runsc's flags":  {Linux: joining(""), Annotations: map[string]string{"dev.gvisor.flag.host-uds": "all"}},
		"in a pod":       {Linux: joining(""), Annotations: map[string]string{"io.kubernetes.cri.sandbox-id": "other"}},
	} {
		if _, err := (&ociConfig{Spec: config}).ownNetwork("/ours"); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
