//go:build linux

package fleet_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/procfs"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/transport"
	"github.com/sandfleet/terraform-provider-sandfleet/test/harness"
	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
	"github.com/sandfleet/terraform-provider-sandfleet/test/sshserver"
)

// BenchmarkScale measures Terraform and the provider. SSH is real, but the
// hosts are servers in this process that only remember what they were sent.
func BenchmarkScale(b *testing.B) {
	count := size(b, "SANDFLEET_BENCH_SCALE", 1000)
	tenth := max(count/10, 1)
	large, servers := simulatedPool(b, count)
	small, _ := simulatedPool(b, tenth)

	var peak float64
	times := medians(3,
		func() { peak = max(peak, providerMemory(func() { planQuietly(b, large) })) },
		func() { providerMemory(func() { planQuietly(b, small) }) })

	for _, server := range servers[:tenth] {
		server.Silence()
	}
	var result harness.Result
	silent := timed(func() { peak = max(peak, providerMemory(func() { result = large.AssertEmptyPlan(b) })) })
	result.AssertSays(b, "Warning:", "no answer from")

	fmt.Printf("\n%d in-process hosts\n", count)
	what, ratio := versus(fmt.Sprintf("%d silent", tenth), "plan", silent, "connect timeout", transport.DefaultConnectTimeout)
	atMost(what, ratio, 3)
	atMost(fmt.Sprintf("%d silent: warnings", tenth), float64(strings.Count(result.Text(), "Warning:")+strings.Count(result.Text(), "more similar warning")), 1)
	atMost("provider: peak resident MiB", peak, 1024)
	what, ratio = versus("cost per host", fmt.Sprint(count, " hosts"), times[0], fmt.Sprint(tenth, " hosts"), times[1])
	atMost(what, ratio*float64(tenth)/float64(count), 1.5)
}

// planQuietly makes sure that a plan was not fast by giving up on hosts.
func planQuietly(b *testing.B, tf *harness.Workspace) {
	b.Helper()
	if result := tf.AssertEmptyPlan(b); result.Says("Warning:") {
		b.Fatalf("not every host was read: %s", result)
	}
}

func simulatedPool(b *testing.B, count int) (*harness.Workspace, []*sshserver.Server) {
	b.Helper()
	agent := spec.Digest(lab.Checksum(b, harness.Agent(b)))
	servers, entries := make([]*sshserver.Server, count), make([]string, count)
	for i := range servers {
		host := &simulatedHost{report: spec.Report{Format: spec.Format, Boot: fmt.Sprint(i), Agent: agent, Facts: spec.Facts{
			Architecture: runtime.GOARCH, Kernel: "6.1.0", Shape: spec.Shape{MilliCPUs: 16000, MemoryMiB: 65536, DiskMiB: 1 << 20},
		}}}
		servers[i] = sshserver.Start(b, func(session sshserver.Session) { session.Serve(host) })
		entries[i] = fmt.Sprintf(`h%04d = { address = "127.0.0.1", port = %d, host_key = %q }`, i, servers[i].Port, servers[i].HostKey)
	}
	tf := harness.New(b, harness.Provider(b), harness.PoolOf(entries), harness.Policy(policy), harness.GVisor(b))
	tf.Apply(b)
	return tf, servers
}

type simulatedHost struct {
	mu     sync.Mutex
	report spec.Report
}

func (h *simulatedHost) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	h.mu.Lock()
	defer h.mu.Unlock()
	var result any = &h.report
	switch request.URL.Path {
	case spec.PathMissing:
		result = []spec.Digest{}
	case spec.PathApply:
		var change spec.Change
		if json.NewDecoder(request.Body).Decode(&change) != nil {
			return // an empty answer fails the apply
		}
		object := spec.Object{Ref: change.Ref, Token: change.Token}
		if change.Kind == spec.KindPool {
			object.Outputs = map[string]string{spec.OutputAgent: string(h.report.Agent), spec.OutputFinished: "true"}
		}
		h.report.Objects = append(slices.DeleteFunc(h.report.Objects, func(o spec.Object) bool { return o.Kind == change.Kind }), object)
	}
	encoded, _ := json.Marshal(result) // plain data
	_ = json.NewEncoder(w).Encode(spec.Event{Done: true, Result: encoded})
}

// providerMemory runs work, and returns the highest mark in MiB that the kernel
// recorded for a provider. The lab's /proc shows no other run's processes.
func providerMemory(work func()) float64 {
	done, peak := make(chan struct{}), make(chan uint64)
	go func() {
		var most uint64
		for {
			processes, _ := procfs.AllProcs()
			for _, process := range processes {
				if program, _ := process.Executable(); strings.Contains(program, "terraform-provider-sandfleet") {
					status, _ := process.NewStatus() // it may just have ended
					most = max(most, status.VmHWM)
				}
			}
			select {
			case <-done:
				peak <- most
				return
			case <-time.After(50 * time.Millisecond):
			}
		}
	}()
	work()
	close(done)
	return float64(<-peak) / (1 << 20)
}
