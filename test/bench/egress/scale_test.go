//go:build linux

package egress_test

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/filter"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/netns"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
	"github.com/sandfleet/terraform-provider-sandfleet/test/harness"
	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
)

// cpuSeconds is what the processes of a cgroup of the host have used, under either version.
func cpuSeconds(b *testing.B, host *lab.Host, cgroup string) float64 {
	b.Helper()
	seconds, err := strconv.ParseFloat(host.Run(b, fmt.Sprintf(
		`cd /sys/fs/cgroup; awk '{ print $1 / 1e9 }' cpuacct/%s/cpuacct.usage 2>/dev/null || awk '/usage_usec/ { print $2 / 1e6 }' ./%[1]s/cpu.stat`, cgroup)), 64)
	must(b, err)
	return seconds
}

// BenchmarkManyPolicies measures the host's CPU time for each policy of an apply.
func BenchmarkManyPolicies(b *testing.B) {
	var each []float64
	for _, count := range []int{8, 32} {
		host := lab.NewHost(b)
		policies := []string{harness.Provider(b), harness.Pool([]*lab.Host{host}), harness.Policy()}
		tf := harness.New(b, policies...)
		tf.Apply(b)
		for i := range count {
			policy := harness.Policy(fmt.Sprintf(`allow = [{ domains = ["n%d.example.com"] }, { cidrs = ["203.0.113.%[1]d"] }]`, i))
			policies = append(policies, strings.ReplaceAll(policy, `"test"`, fmt.Sprintf(`"p%d"`, i)))
		}
		tf.Write(b, policies...)
		before := cpuSeconds(b, host, "")
		tf.Apply(b)
		used := cpuSeconds(b, host, "") - before
		fmt.Printf("applying %d policies: %.2f s of the host's CPU\n", count, used)
		each = append(each, used/float64(count))
	}
	b.ReportMetric(each[1]/each[0], "cpu-per-policy-ratio")
}

// BenchmarkManyNames measures the service's CPU time for a connection to an
// address that one name led to, and then to one that 4,100 did.
func BenchmarkManyNames(b *testing.B) {
	host, server := lab.NewHost(b, lab.Tools), lab.NewServer(b, "n0.many.example.com", "*.many.example.com")
	server.HTTP(b, quickNamedPort, nil)
	harness.New(b, harness.Provider(b), harness.Pool([]*lab.Host{host}), harness.Policy()).Apply(b)
	c := attach(b, host, spec.EgressPolicy{Allow: []spec.EgressRule{{Domains: []string{"*.many.example.com"}, Ports: []string{fmt.Sprint(quickNamedPort)}}}}, server)
	measure := func() float64 {
		const script = `cat /proc/$(systemctl show -P MainPID ` + egress.Unit + `)/task/*/schedstat | awk '{ sum += $1 } END { print sum / 1000 }'`
		before, _ := strconv.ParseFloat(host.Run(b, script), 64)
		for range rounds {
			c.connect(b, "name")
			time.Sleep(connections * time.Second / filter.LookupRate / 2)
		}
		after, _ := strconv.ParseFloat(host.Run(b, script), 64)
		return (after - before) / (rounds * connections)
	}
	one := measure()
	must(b, netns.Enter(c.netns, func() error {
		for i := range 4100 {
			time.Sleep(time.Second / filter.LookupRate)
			if err := c.lookUpName(fmt.Sprintf("n%d.many.example.com", i)); err != nil {
				return err
			}
		}
		return nil
	}))
	many := measure()
	fmt.Printf("a connection with 4,100 names on its address: %.0f µs of CPU, against %.0f µs with one: %.2f\n", many, one, many/one)
	b.ReportMetric(many/one, "cpu-per-connection-ratio")
}
