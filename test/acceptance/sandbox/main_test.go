//go:build linux

// Package sandbox_test drives the sandbox commands on lab hosts with gVisor.
package sandbox_test

import (
	"os"
	"testing"

	"github.com/sandfleet/terraform-provider-sandfleet/test/harness"
	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
	"github.com/sandfleet/terraform-provider-sandfleet/test/suite"
)

func TestMain(m *testing.M) { harness.Main(m) }

const noReserve = "reserve = { cpus = 0, memory_mib = 0 }"

// TestBehaviour shares one host among the tests that change nothing on it.
func TestBehaviour(t *testing.T) {
	t.Parallel()
	host := lab.NewHost(t, lab.User("ann", "callers"), lab.User("bob", "callers"), lab.User("eve"), lab.User("pat", "planners"))
	server := lab.NewServer(t, lab.UniqueName("allowed"))
	server.HTTP(t, 80, nil)
	target := suite.Target{Host: host, Runtime: "sandfleet_gvisor_runtime.test.ref", CPUs: 0.2, MemoryMiB: 128, Slowness: 1, Parallel: true}
	target.Prepare(t)
	installMCPServer(t, host)
	tf := apply(t, harness.Provider(t),
		harness.Pool([]*lab.Host{host}, noReserve, `access = { group = "callers", read_only_group = "planners" }`),
		harness.GVisor(t), harness.Image(t),
		harness.Policy(`allow = [{ domains = ["`+server.Name+`"], ports = [80] }]`),
		target.Profiles(), example(t, "mcp-server", 0.2),
	)

	target.Run(t)
	for name, test := range map[string]func(*testing.T){
		"access":       func(t *testing.T) { target.Script(t, script(t, "access")) },
		"backstop":     func(t *testing.T) { target.Script(t, script(t, "backstop")) },
		"misuse":       func(t *testing.T) { target.Script(t, script(t, "misuse")) },
		"trace points": func(t *testing.T) { target.Script(t, "server="+server.Name+"\n"+script(t, "trace")) },
		"terminal":     func(t *testing.T) { testTerminal(t, host) },
		"lost ssh":     func(t *testing.T) { testLostConnection(t, host, target) },
		"attach":       func(t *testing.T) { testAttach(t, host, target) },
		"preamble":     func(t *testing.T) { testPreambleOverSSH(t, host) },
		"service":      func(t *testing.T) { testServiceIsProved(t, tf) },
		"mcp example":  func(t *testing.T) { testMCPExample(t, host, target) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t)
		})
	}
}

// apply runs init again, for the modules.
func apply(t *testing.T, parts ...string) *harness.Workspace {
	t.Helper()
	tf := harness.New(t, parts...)
	tf.Init(t)
	tf.Apply(t)
	return tf
}

func script(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile("testdata/" + name + ".sh")
	must(t, err)
	return string(text)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
