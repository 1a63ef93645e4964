//go:build linux

// Package monitoring_test checks examples/monitoring with promtool, against a real host's metrics.
package monitoring_test

import (
	"encoding/json"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/sandfleet/terraform-provider-sandfleet/test/harness"
	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
)

const promtoolVariable = "SANDFLEET_TEST_PROMTOOL"

func TestMain(m *testing.M) {
	if !lab.Entered() && os.Geteuid() == 0 {
		dir, err := lab.Unpack("promtool", "bookworm", "prometheus")
		if err == nil {
			err = os.Setenv(promtoolVariable, filepath.Join(dir, "usr/bin/promtool"))
		}
		if err != nil {
			log.Fatal(err)
		}
	}
	harness.Main(m)
}

func promtool(t *testing.T, input string, args ...string) {
	t.Helper()
	cmd := exec.Command(os.Getenv(promtoolVariable), args...)
	cmd.Stdin = strings.NewReader(input)
	if result := lab.Capture(t, cmd); result.Code != 0 {
		t.Errorf("promtool %q: %s", args, result)
	}
}

func TestMonitoring(t *testing.T) {
	host, example := lab.NewHost(t), filepath.Join(harness.Root(t), "examples/monitoring")
	promtool(t, "", "test", "rules", filepath.Join(example, "alerts_test.yml"))
	read := func(name string) string {
		data, err := os.ReadFile(filepath.Join(example, name))
		if err != nil {
			t.Fatal(err)
		}
		return string(data)
	}
	tf := harness.New(t, harness.Provider(t), harness.Pool([]*lab.Host{host}), harness.GVisor(t), harness.Image(t), harness.Policy(), harness.Profile(harness.WithPolicy))

	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	if err := json.Unmarshal([]byte(read("dashboard.json")), &dashboard); err != nil || len(dashboard.Panels) == 0 {
		t.Fatalf("the dashboard has no panels: %v", err)
	}
	rules := "groups:\n- name: dashboard\n  rules:\n"
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			rules += "  - record: query\n    expr: |\n      " + strings.ReplaceAll(target.Expr, "$__rate_interval", "5m") + "\n"
		}
	}
	promtool(t, "", "check", "rules", "--lint=none", tf.WriteFile(t, "dashboard.yml", rules))

	tf.Apply(t)
	host.Exec(t, "sandfleet run test -- nslookup paste.example.net")
	metrics := host.Run(t, "sandfleet status --prometheus") + "\n"
	promtool(t, metrics, "check", "metrics")
	for _, match := range regexp.MustCompile(`(sandfleet_\w+?)(?:_sum|_count)?\b`).FindAllStringSubmatch(read("alerts.yml")+read("dashboard.json"), -1) {
		if !strings.Contains(metrics, "# TYPE "+match[1]+" ") {
			t.Errorf("a host has no metric %s", match[0])
		}
	}
}
