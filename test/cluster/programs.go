//go:build linux

package cluster

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/sandfleet/terraform-provider-sandfleet/test/cache"
	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
)

// The scripts run in a new cache entry, and their text is part of its key.
const (
	installKubernetes = `
micromamba create --quiet --yes --prefix "$PWD/all" --override-channels --channel conda-forge \
	kubernetes-server=1.34.3 kubernetes-client=1.34.3 etcd=3.4.16 coredns=1.8.4 terraform-provider-kubernetes=3.1.0
for program in etcd kube-apiserver kube-controller-manager kube-scheduler kube-proxy kubelet kubectl coredns; do mv all/bin/$program .; done
mv all/plugins .
cp -rl plugins/registry.terraform.io plugins/registry.opentofu.org
rm -r all`

	// Without optimisation the controller compiles in less than half the time.
	buildController = `
export GOBIN=$PWD CGO_ENABLED=0 GOTOOLCHAIN=local GOGC=400 GOFLAGS="-trimpath -buildvcs=false '-gcflags=all=-N -l -dwarf=false' '-ldflags=-s -w'"
go install sigs.k8s.io/agent-sandbox/cmd/agent-sandbox-controller@v1.0.13
cp -r --no-preserve=mode "$(go env GOMODCACHE)/sigs.k8s.io/agent-sandbox@v1.0.13/k8s/crds" .`
)

// Prepare hands the entries to the process that runs the tests.
const (
	kubernetesVariable = "SANDFLEET_TEST_KUBERNETES"
	controllerVariable = "SANDFLEET_TEST_AGENT_SANDBOX"
)

// Prepare installs the cluster's programs in the cache, or exits. Call it before
// harness.Main, while there is still a network, and pass that [NodeLayer].
func Prepare() {
	if lab.Entered() || os.Geteuid() != 0 {
		return
	}
	err := export(kubernetesVariable, "kubernetes", installKubernetes, "micromamba", "under a minute")
	if err == nil {
		err = export(controllerVariable, "agent-sandbox", buildController, "go", "about 2 minutes on 2 cores")
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "cluster:", err)
		os.Exit(1)
	}
}

func export(variable, name, script, installer, duration string) error {
	dir, err := cache.Dir(cache.Key(name, script, runtime.GOARCH), func(staging string) error {
		if _, err := exec.LookPath(installer); errors.Is(err, exec.ErrNotFound) {
			return fmt.Errorf("%s is installed with %s, which is not on PATH: install that first", name, installer)
		}
		fmt.Fprintf(os.Stderr, "cluster: installing %s in %s with %s, once (%s)\n", name, filepath.Dir(staging), installer, duration)
		cmd := exec.Command("sh", "-ec", script)
		cmd.Dir = staging
		if said, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("install %s: %w\n%s", name, err, strings.TrimSpace(string(said)))
		}
		return nil
	})
	if err != nil {
		return err
	}
	return os.Setenv(variable, dir)
}

func program(name string) string { return filepath.Join(os.Getenv(kubernetesVariable), name) }

// ProviderMirror returns a filesystem mirror that holds the Kubernetes provider.
func ProviderMirror() string { return program("plugins") }

// GVisor packs the lab's gVisor with the shim that can start on a lab host, and
// returns the archive's path. Archives with different labels have different digests.
func GVisor(t lab.T, label string) string {
	t.Helper()
	archive := filepath.Join(tempDir(t), "gvisor.tar")
	pack := exec.Command("tar", "-cf", archive, "--owner="+label+":0", "--transform=s/"+lab.UnprivilegedShim+"/"+lab.Shim+"/", lab.Runsc, "gvisor-bin", lab.UnprivilegedShim)
	pack.Dir = filepath.Dir(lab.GVisorFile(t, lab.Runsc))
	if result := lab.Capture(t, pack); result.Code != 0 {
		t.Fatalf("tar: %s", result)
	}
	return archive
}
