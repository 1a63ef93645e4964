//go:build linux

package release_test

import (
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/sandfleet/terraform-provider-sandfleet/test/harness"
	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
)

func TestInstall(t *testing.T) {
	lab.Require(t) // so that an init which misses the provider has no registry to ask
	checkout, home := clone(t), t.TempDir()
	run(t, checkout, nil, "make", "install", "HOME="+home, "VERSION="+version, "AGENTS="+runtime.GOARCH,
		// Go's caches and settings stay where they are.
		"GOCACHE="+goEnv(t, "GOCACHE"), "GOMODCACHE="+goEnv(t, "GOMODCACHE"), "GOENV="+goEnv(t, "GOENV"))

	if got := run(t, checkout, nil, filepath.Join(checkout, "bin/sandfleet"), "--version"); !strings.Contains(got, version) {
		t.Errorf("bin/sandfleet --version says %q", got)
	}
	host := lab.NewHost(t)
	for _, name := range []string{"terraform", "tofu"} {
		t.Run(name, func(t *testing.T) {
			tool, err := harness.InstallTool(checkout, name)
			check(t, err)
			tf := harness.NewEmpty(t)
			tf.Tool, tf.Home, tf.Env = tool, home, []string{"TF_CLI_CONFIG_FILE="}
			tf.Write(t, harness.RequiredProviders, harness.Provider(t), harness.Pool([]*lab.Host{host}))
			tf.Init(t).AssertSays(t, "Installed sandfleet/sandfleet v"+version)
			tf.Apply(t)
			tf.AssertAttributes(t, "sandfleet_host_pool.test", map[string]string{"status.a.state": "ready"})
			tf.Destroy(t)
		})
	}
}

func goEnv(t *testing.T, name string) string {
	t.Helper()
	return strings.TrimSpace(run(t, "", nil, "go", "env", name))
}
