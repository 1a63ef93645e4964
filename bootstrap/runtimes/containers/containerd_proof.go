//go:build linux

package containers

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"

	"github.com/vishvananda/netlink"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/gateway"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/netns"

	"github.com/opencontainers/runtime-spec/specs-go"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/runtimes/containers/config"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

const (
	containersService = "containerd.services.containers.v1.Containers/"
	tasksService      = "containerd.services.tasks.v1.Tasks/"
	versionMethod     = "containerd.services.version.v1.Version/Version"
	// lostStatus is what the shim reports for a sandbox that has ended before the
	// shim began to wait for it, as the trial's usually has.
	lostStatus = 128
)

// run goes through containerd, the shim and the launcher. It leaves out CRI,
// which would need a pause image and the cluster's network. Under a policy the
// trial is a pod with a network all the same, to prove the kernel's part in that.
func (c containerd) run(ctx context.Context, t trial) error {
	if state, err := c.service.state(ctx); err != nil || state != "active" {
		return cmp.Or(err, errStopped)
	}
	c.removeTrial(ctx)
	defer c.removeTrial(ctx)
	if err := c.runTask(ctx, t); err != nil {
		said, _ := output(ctx, filepath.Join(t.bundle, "runsc"), "--version")
		gvisor, _, _ := strings.Cut(strings.TrimPrefix(strings.TrimPrefix(said, "runsc version "), "release-"), " ")
		answer, _ := c.call(ctx, versionMethod, nil)
		version, _ := protowire.ConsumeString(answer.first())
		return c.explainShim(err, gvisor, strings.TrimPrefix(version, "v"))
	}
	return nil
}

func (c containerd) runTask(ctx context.Context, t trial) error {
	network := specs.LinuxNamespace{Type: specs.NetworkNamespace}
	if t.filtered {
		namespace, err := netns.New(addTrialNetwork)
		if err != nil {
			return err
		}
		defer namespace.Close()
		network.Path = netns.Path(namespace)
	}
	oci, err := json.Marshal(specs.Spec{
		Version:     "1.0.2",
		Annotations: map[string]string{typeAnnotation: "sandbox", nameAnnotation: trialName},
		Root:        &specs.Root{Path: t.root},
		Process:     &specs.Process{Args: t.command(), Cwd: "/"},
		Mounts:      []specs.Mount{{Type: "bind", Source: t.agent, Destination: trialProgram, Options: []string{"bind", "ro"}}},
		Linux:       &specs.Linux{CgroupsPath: "/" + trialName, Namespaces: []specs.LinuxNamespace{network}},
	})
	if err != nil {
		return err
	}
	// The shim gets its options just as CRI passes them on from config.toml.
	options := message{}.text(1, config.ShimOptionsType).text(2, t.entry.Options)
	runtime := message{}.text(1, t.entry.Program).nested(2, anyOf("runtimeoptions.v1.Options", options))
	container := trialID().nested(4, runtime).nested(5, anyOf("types.containerd.io/opencontainers/runtime-spec/1/Spec", oci))
	answer, err := c.call(ctx, containersService+"Create", message{}.nested(1, container))
	for _, method := range []string{"Create", "Start", "Wait"} {
		if err == nil {
			answer, err = c.call(ctx, tasksService+method, trialID())
		}
	}
	if status, _ := protowire.ConsumeVarint(answer.first()); status != 0 && status != lostStatus {
		return fmt.Errorf("it exited with %d", status)
	}
	return err
}

// addTrialNetwork stands in for a network plugin, with a link that leads nowhere.
func addTrialNetwork() error {
	attrs := netlink.NewLinkAttrs()
	attrs.Name = "eth0"
	veth := netlink.NewVeth(attrs)
	veth.PeerName = "nowhere"
	if err := netlink.LinkAdd(veth); err != nil {
		return fmt.Errorf("create a veth pair: %w", err)
	}
	return gateway.Raise(veth, []netip.Prefix{netip.MustParsePrefix("192.0.2.2/24")})
}

// trialID starts each message that names the trial's container, task or namespace.
func trialID() message { return message{}.text(1, trialName) }

// explainShim recognises a shim that is too new for containerd. Since gVisor
// 20260520.0 it answers in JSON, which containerd 1.6 takes for an address, and
// later ones ask for version 3 of the task API, which came with containerd 2.0.
func (c containerd) explainShim(err error, gvisor, containerd string) error {
	if regexp.MustCompile(`unsupported shim version|\{\\*"version\\*"`).MatchString(err.Error()) {
		return spec.Fail("", fmt.Errorf("containerd %s cannot use the shim of gVisor %s: %w", containerd, gvisor, err),
			"Upgrade containerd to 2.0 or later, or choose a gVisor from before 20260520.0.")
	}
	return spec.Fail("", fmt.Errorf("gVisor %s under containerd %s: %w", gvisor, containerd, err), c.service.readJournal())
}

// removeTrial ignores errors, since most say that there is nothing to remove.
func (c containerd) removeTrial(ctx context.Context) {
	ctx, cancel := cleanupContext(ctx)
	defer cancel()
	if _, err := c.call(ctx, tasksService+"Kill", trialID().number(3, uint64(syscall.SIGKILL))); err == nil {
		_, _ = c.call(ctx, tasksService+"Wait", trialID())
	}
	for _, service := range []string{tasksService, containersService, "containerd.services.namespaces.v1.Namespaces/"} {
		_, _ = c.call(ctx, service+"Delete", trialID())
	}
	// containerd leaves a shim running if it cannot understand the shim's answer.
	processes, _ := filepath.Glob("/proc/[0-9]*")
	for _, process := range processes {
		args, _ := os.ReadFile(process + "/cmdline")
		program, _ := os.Readlink(process + "/exe")
		if filepath.Base(program) == spec.GVisorShim && bytes.Contains(args, []byte("\x00-namespace\x00"+trialName+"\x00")) {
			pid, _ := strconv.Atoi(filepath.Base(process))
			_ = syscall.Kill(pid, syscall.SIGKILL)
		}
	}
}
