//go:build linux

// Package modules_test runs the modules under modules/ against lab hosts.
package modules_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sandfleet/terraform-provider-sandfleet/test/cluster"
	"github.com/sandfleet/terraform-provider-sandfleet/test/harness"
	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
)

func TestMain(m *testing.M) { harness.Main(m, lab.Containerd2, lab.Bubblewrap) }

// copyOf copies a directory of the checkout, so that init writes nothing there.
func copyOf(t *testing.T, from, to string) {
	t.Helper()
	if err := os.CopyFS(to, os.DirFS(filepath.Join(harness.Root(t), from))); err != nil {
		t.Fatal(err)
	}
}

// runCases runs a module's own `terraform test` cases, which destroy at the end.
func runCases(t *testing.T, module string, variables ...string) {
	t.Helper()
	tf := harness.NewEmpty(t)
	copyOf(t, "modules/"+module, tf.Dir)
	tf.WriteFile(t, "terraform.tfvars", strings.Join(variables, "\n"))
	tf.Env = []string{"SANDFLEET_SSH_USER=" + lab.Login, "SANDFLEET_SSH_PRIVATE_KEY_FILE=" + lab.ClientKey(t).File}
	tf.Init(t)
	tf.Must(t, "test").AssertSays(t, "passed, 0 failed")
}

func gvisorFrom(mirror *lab.Mirror) string {
	return fmt.Sprintf("gvisor = { mirror = %q }", mirror.GVisorURL)
}

func shellImage(t *testing.T) string {
	t.Helper()
	return fmt.Sprintf("images = { shell = { image = %q } }", lab.NewRegistry(t).Push(t, "shell:1", lab.Busybox(t)))
}

func TestFleetCases(t *testing.T) {
	t.Parallel()
	host := lab.NewHost(t)
	runCases(t, "fleet", "hosts = { a = "+harness.Host(host)+" }", shellImage(t), gvisorFrom(lab.NewMirror(t)))
	host.AssertClean(t)
}

func TestKubernetesNodesCases(t *testing.T) {
	t.Parallel()
	node := lab.NewHost(t, lab.Containerd2)
	const state = "cat /etc/containerd/config.toml"
	before := node.Run(t, "systemctl start containerd && "+state)
	runCases(t, "kubernetes-nodes", "nodes = { worker-1 = "+harness.Host(node)+" }", "gvisor = { source = "+harness.Upload(cluster.GVisor(t, "root"))+" }")
	if after := node.Run(t, "systemctl is-active --quiet containerd && "+state); after != before {
		t.Errorf("containerd's configuration is now:\n%s\nand was:\n%s", after, before)
	}
}

// taggedRepository holds the modules at a tag, and none on its branch.
func taggedRepository(t *testing.T, tag string) string {
	t.Helper()
	dir := t.TempDir()
	copyOf(t, "modules", filepath.Join(dir, "modules"))
	for _, args := range []string{"init", "add .", "commit -m modules", "tag " + tag, "rm -r modules", "commit -m later"} {
		git := exec.Command("git", append([]string{"-c", "user.name=test", "-c", "user.email=test@example.com"}, strings.Fields(args)...)...)
		git.Dir, git.Env = dir, []string{"GIT_CONFIG_NOSYSTEM=1"}
		if said, err := git.CombinedOutput(); err != nil {
			t.Fatalf("git %s: %v: %s", args, err, said)
		}
	}
	return dir
}

func TestFleetTwiceFromGit(t *testing.T) {
	t.Parallel()
	hosts, server := lab.NewHosts(t, 2), lab.NewServer(t, lab.UniqueName("packages"))
	server.HTTP(t, 80, nil)
	shared := fmt.Sprintf("source = \"git::file://%s//modules/fleet?ref=v1.2.3\"\n%s\n%s",
		taggedRepository(t, "v1.2.3"), shellImage(t), gvisorFrom(lab.NewMirror(t)))
	fleet := func(name string, host *lab.Host, extra string) string {
		return fmt.Sprintf("module %[1]q {\n%[2]s\nname = %[1]q\nhosts = { a = %[3]s }\n%[4]s\n}\n", name, shared, harness.Host(host), extra)
	}
	tf := harness.New(t, harness.Provider(t),
		fleet("closed", hosts[0], ""),
		fleet("open", hosts[1], fmt.Sprintf("egress = { allow = [{ domains = [%q], ports = [80] }] }", server.Name)))
	tf.Init(t)
	tf.Apply(t)
	tf.AssertEmptyPlan(t)

	get := "sandfleet run shell -- wget -qO- http://"
	if result := hosts[0].Exec(t, get+server.Address); !strings.Contains(result.Stderr, "Network is unreachable") {
		t.Errorf("by default a sandbox should have no network: %s", result)
	}
	if uid := hosts[0].Run(t, "sandfleet run shell -- id -u"); uid == "0" {
		t.Error("by default a sandbox should not run as root")
	}
	hosts[1].Run(t, get+server.Name)

	tf.Destroy(t, "-target=module.closed")
	hosts[0].AssertClean(t)
	hosts[1].Run(t, get+server.Name)
}
