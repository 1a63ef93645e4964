//go:build linux

// Package api_test measures the network API over TLS with a kept connection.
package api_test

import (
	"bufio"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/api/cluster"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/api/e2b"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
	"github.com/sandfleet/terraform-provider-sandfleet/test/apitest"
	"github.com/sandfleet/terraform-provider-sandfleet/test/harness"
	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
	"github.com/sandfleet/terraform-provider-sandfleet/test/sdktest"
)

func TestMain(m *testing.M) {
	if !harness.Benchmarking() {
		return
	}
	if os.Geteuid() == 0 && !lab.Entered() {
		if _, err := sdktest.Python(); err != nil {
			log.Fatal(err)
		}
	}
	harness.Main(m, lab.Engines)
}

func must(b *testing.B, err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

func milliseconds(do func()) float64 {
	began := time.Now()
	do()
	return float64(time.Since(began)) / float64(time.Millisecond)
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

// bench is two hosts. All sandboxes are on near, and far only passes calls on.
type bench struct {
	near, far       *lab.Host
	direct, withHop apitest.Client
	sdk             sdktest.Client
}

func BenchmarkAPI(b *testing.B) {
	f := bench{near: lab.NewHost(b, lab.Engines, lab.Enable("docker.service")), far: lab.NewHost(b)}
	image, key := lab.SaveImage(b, lab.Busybox(b)), spec.NewKey()
	const onNear = `selector = { near = "yes" }`
	tf := harness.New(b, harness.Provider(b),
		harness.PoolOf([]string{"a = " + harness.Host(f.near, `labels = { near = "yes" }`), "b = " + harness.Host(f.far)}, "reserve = { cpus = 0 }"),
		harness.GVisor(b, onNear, `register = { docker = { name = "runsc", unfiltered = true } }`), harness.ImageFrom(image, onNear),
		harness.Profile(onNear, "warm_per_host = 1", "limits = { cpus = 2, memory_mib = 1024 }", "reserve = { cpus = 0.1 }"),
		sdktest.Resources("sandfleet_sandbox_profile.test", key))
	tf.Apply(b)
	f.sdk = sdktest.ClientOf(b, tf, key)
	authorities, err := os.ReadFile(f.sdk.Authorities)
	must(b, err)
	f.direct = apitest.NewClient(f.near.Address+":443", sdktest.Domain, string(authorities), key).Kept()
	f.withHop = apitest.NewClient(f.far.Address+":443", sdktest.Domain, string(authorities), key).Kept()
	archive, err := os.ReadFile(image)
	must(b, err)
	f.near.WriteFile(b, "/root/image.tar", string(archive), 0o644)
	f.near.Run(b, "docker load -q -i /root/image.tar")

	fmt.Printf("idle: %.1f MiB resident, %.1f MiB of it private (target: under 20)\n", memory(b, f.near, "VmRSS"), memory(b, f.near, "RssAnon"))
	f.starts(b)
	box := f.direct.Create(b, `{"timeout": 3600}`)
	f.settle(b)
	f.hop(b, box)
	f.transfers(b, box)
	f.streams(b, box)
	b.ReportMetric(0, "ns/op")
}

func memory(b *testing.B, host *lab.Host, field string) float64 {
	kib, err := strconv.ParseFloat(strings.Fields(host.Run(b, "grep ^"+field+": /proc/$(systemctl show -P MainPID sandfleet-api)/status"))[1], 64)
	must(b, err)
	return kib / 1024
}

// settle keeps a start from competing with the clean-up or the refill that follows another.
func (f bench) settle(b *testing.B) {
	lab.Eventually(b, func() error {
		if all := f.near.Run(b, "sandfleet ps --all --json"); !strings.Contains(all, `"warm"`) || strings.Contains(all, `"ending"`) {
			return errors.New("no warm sandbox")
		}
		return nil
	})
	time.Sleep(50 * time.Millisecond)
}

const timedStart = `
import sys, time
from e2b import Sandbox
for _ in sys.stdin:
    began = time.perf_counter()
    box = Sandbox.create()
    box.commands.run("true", shell=["/bin/sh", "-c"])
    took = time.perf_counter() - began
    box.kill()
    print(1000 * took, flush=True)
`

func (f bench) starts(b *testing.B) {
	python, err := sdktest.Python()
	must(b, err)
	cmd := exec.Command(python, "-c", timedStart)
	cmd.Env, cmd.Stderr = f.sdk.Environment(), os.Stderr
	turns, _ := cmd.StdinPipe()
	output, _ := cmd.StdoutPipe()
	must(b, cmd.Start())
	lines := bufio.NewReader(output)
	var bare, sdk, docker []float64
	for range 15 {
		f.settle(b)
		var box apitest.Sandbox
		bare = append(bare, milliseconds(func() {
			box = f.direct.Create(b, "")
			box.Run(b, "true")
		}))
		box.Kill(b)
		f.settle(b)
		fmt.Fprintln(turns)
		var took float64
		_, err := fmt.Fscanln(lines, &took)
		must(b, err)
		f.settle(b)
		sdk, docker = append(sdk, took), append(docker, milliseconds(func() { f.near.Run(b, "docker run --rm --runtime=runsc example.com/lab true") }))
	}
	must(b, errors.Join(turns.Close(), cmd.Wait()))
	fmt.Printf("create and run true: %.1f ms with the Python SDK, of which the SDK's share is %.1f ms; docker %.0f ms; %.1f times faster (target: at least 10)\n",
		median(sdk), median(sdk)-median(bare), median(docker), median(docker)/median(sdk))
	b.ReportMetric(median(docker)/median(sdk), "docker/sdk")
}

func (f bench) hop(b *testing.B, box apitest.Sandbox) {
	var direct, withHop []float64
	for range 500 {
		direct = append(direct, milliseconds(func() { must(b, box.Call(b, "GET /health", "").Want(204)) }))
		withHop = append(withHop, milliseconds(func() { must(b, box.Through(f.withHop).Call(b, "GET /health", "").Want(204)) }))
	}
	fmt.Printf("a call takes %.2f ms, and the hop adds %.2f ms (target: at most 2)\n", median(direct), median(withHop)-median(direct))
	b.ReportMetric(median(withHop)-median(direct), "ms/hop")
}

func (f bench) transfers(b *testing.B, box apitest.Sandbox) {
	data := make([]byte, 256<<20)
	_, _ = rand.Read(data)
	content := string(data)
	f.near.WriteFile(b, "/run/large", content, 0o644)
	times := map[string][]float64{}
	for range 3 {
		for _, step := range []struct {
			name string
			do   func()
		}{
			{"up", func() { must(b, box.Call(b, "POST /files?path=/tmp/large", content).Want(200)) }},
			{"down", func() {
				response, err := box.Open(b, "GET /files?path=/tmp/large", nil)
				must(b, err)
				defer response.Body.Close()
				if n, err := io.Copy(io.Discard, response.Body); n != int64(len(data)) {
					b.Fatalf("got %d bytes: %v", n, err)
				}
			}},
			{"", func() { box.Run(b, "rm /tmp/large") }},
			{"cp up", func() { f.near.Run(b, "sandfleet cp /run/large "+box.ID+":/tmp/") }},
			{"cp down", func() { f.near.Run(b, "sandfleet cp "+box.ID+":/tmp/large - >/dev/null") }},
			{"", func() { box.Run(b, "rm /tmp/large") }},
		} {
			times[step.name] = append(times[step.name], milliseconds(step.do))
		}
	}
	for _, way := range []string{"up", "down"} {
		ours, cp := median(times[way]), median(times["cp "+way])
		fmt.Printf("256 MiB %s: %.0f ms, and sandfleet cp %.0f ms: %.0f%% of its speed (target: at least 70)\n", way, ours, cp, 100*cp/ours)
		b.ReportMetric(cp/ours, way+"/cp")
	}
}

// streams go through the hop, so each is open in both hosts' processes.
func (f bench) streams(b *testing.B, box apitest.Sandbox) {
	for range 50 {
		pid := box.Start(b, "exec sleep 3600")
		for range 20 {
			defer box.Through(f.withHop).Attach(b, pid).Close()
		}
	}
	near, far := memory(b, f.near, "VmRSS"), memory(b, f.far, "VmRSS")
	fmt.Printf("1,000 open command streams: %.0f MiB on the sandbox's host, and %.0f MiB on the host that passes them on (target: under 150)\n", near, far)
	b.ReportMetric(max(near, far), "MiB/streams")
}

func BenchmarkList(b *testing.B) {
	const hosts, silent = 100, 10
	pool := apitest.NewPool(b, hosts, 90, 91, 92, 93, 94, 95, 96, 97, 98, 99)
	for host := range hosts - silent {
		pool.Client(host).Create(b, "")
	}
	var answer apitest.Answer
	took := milliseconds(func() { answer = pool.Client(0).Call(b, "GET /v2/sandboxes", "") })
	if listed, named := strings.Count(answer.Body, "sandboxID"), strings.Split(answer.Header.Get(e2b.SilentHeader), ","); listed != hosts-silent || len(named) != silent {
		b.Errorf("it lists %d sandboxes, and names %q as silent", listed, named)
	}
	fmt.Printf("a list over %d hosts, %d of them silent: %.2f s (target: at most %s)\n", hosts, silent, took/1000, cluster.GatherTimeout)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(took/1000, "s/list")
}
