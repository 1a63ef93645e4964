//go:build linux

// Package egress_test judges egress by what the lab's servers receive. Each
// refusal has an allowed twin, so that a broken network cannot pass.
package egress_test

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/test/harness"
	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
)

// labParts is a variable, so that a file with a build tag can add to it.
var labParts = []lab.Part{lab.Tools, lab.Clients, lab.Bubblewrap, lab.Engines, lab.Debian13Firewalls, squid}

func TestMain(m *testing.M) { harness.Main(m, labParts...) }

// probe is under /usr, which sandboxes share with their host.
const probe = "/usr/local/bin/probe"

var buildProbe = sync.OnceValues(func() ([]byte, error) {
	dir, err := os.MkdirTemp("", "probe")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	cmd := exec.Command("go", "build", "-trimpath", "-buildvcs=false", "-ldflags=-s -w", "-o", dir, "./testdata/probe")
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
	if out, err := cmd.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("%w: %s", err, out)
	}
	return os.ReadFile(filepath.Join(dir, "probe"))
})

func newHost(t *testing.T, options ...lab.Option) *lab.Host {
	t.Helper()
	return lab.NewHost(t, append(options, lab.Tools, withProbe(t))...)
}

func withProbe(t *testing.T) lab.Option {
	t.Helper()
	lab.Require(t)
	program, err := buildProbe()
	if err != nil {
		t.Fatal(err)
	}
	return lab.File(probe, string(program), 0o755)
}

// sandboxes gives the profile "test", with the host's programs and authorities.
func sandboxes(t *testing.T, extra ...string) string {
	t.Helper()
	return harness.GVisor(t) + profileOn(t, "sandfleet_gvisor_runtime.test", extra...)
}

func profileOn(t *testing.T, runtime string, extra ...string) string {
	t.Helper()
	mounts := `mounts = [for target, source in {
    "/usr" = "/usr", "/lib" = "/usr/lib", "/lib64" = "/usr/lib64", "/etc/ssl" = "/etc/ssl"
  } : { source = source, target = target }]`
	return harness.Image(t) + harness.NamedProfile("test", runtime,
		append(extra, harness.WithPolicy, mounts, "evidence = true", "limits = { cpus = 0.5, memory_mib = 384, disk_mib = 64 }")...)
}

func namedPolicy(name string, arguments ...string) string {
	return strings.ReplaceAll(harness.Policy(arguments...), `"test"`, strconv.Quote(name))
}

// A box is a sandbox, or a namespace for what needs raw packets.
type box struct {
	host   *lab.Host
	id     string
	prefix []string
	// address and resolver are known for a namespace.
	address, resolver string
}

func newSandbox(t *testing.T, host *lab.Host, flags ...string) box {
	t.Helper()
	id := host.Run(t, "sandfleet create test "+strings.Join(flags, " "))
	t.Cleanup(func() { _ = host.Command("sandfleet", "kill", id).Run() })
	return box{host: host, id: id, prefix: []string{"sandfleet", "exec", id, "--"}}
}

func newNamespace(t *testing.T, host *lab.Host, policy string) box {
	t.Helper()
	id, _, _ := strings.Cut(lab.UniqueName("ns"), ".")
	var link struct {
		Addresses []string
		Resolver  string
	}
	out := host.Run(t, fmt.Sprintf("ip netns add %s && sandfleet egress attach %s --netns /run/netns/%[1]s --json", id, policy))
	if err := json.Unmarshal([]byte(out), &link); err != nil {
		t.Fatal(err)
	}
	host.WriteFile(t, "/etc/netns/"+id+"/resolv.conf", "nameserver "+link.Resolver+"\n", 0o644)
	address, _, _ := strings.Cut(link.Addresses[0], "/")
	return box{host, id, []string{"ip", "netns", "exec", id}, address, link.Resolver}
}

func (b box) command(argv ...string) *exec.Cmd {
	return b.host.Command(slices.Concat(b.prefix, argv)...)
}

func (b box) probe(t *testing.T, args ...string) lab.Result {
	t.Helper()
	return lab.Capture(t, b.command(append([]string{probe}, args...)...))
}

func (b box) reaches(t *testing.T, args ...string) string {
	t.Helper()
	result := b.probe(t, args...)
	if result.Code != 0 {
		t.Errorf("probe %v should get through: %s", args, result)
	}
	return result.Stdout
}

func (b box) soonReaches(t *testing.T, args ...string) {
	t.Helper()
	lab.Eventually(t, func() error {
		if result := b.probe(t, args...); result.Code != 0 {
			return fmt.Errorf("probe %v: %s", args, result)
		}
		return nil
	})
}

// isRefused also fails on a hang.
func (b box) isRefused(t *testing.T, args ...string) string {
	t.Helper()
	result := b.probe(t, args...)
	if result.Code != 1 {
		t.Errorf("probe %v should be refused at once: %s", args, result)
	}
	return result.Stdout
}

// A process runs in the background until the test ends.
type process struct {
	input io.Writer
	lines chan string
	stop  func()
}

func start(t *testing.T, cmd *exec.Cmd) process {
	t.Helper()
	input, _ := cmd.StdinPipe()
	output, _ := cmd.StdoutPipe()
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	p := process{input, make(chan string, 10_000), sync.OnceFunc(func() {
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
		_ = cmd.Wait()
	})}
	t.Cleanup(p.stop)
	go func() {
		defer close(p.lines)
		for scanner := bufio.NewScanner(output); scanner.Scan(); {
			p.lines <- scanner.Text()
		}
	}()
	return p
}

// await returns the next line that contains part.
func (p process) await(t *testing.T, part string) string {
	t.Helper()
	var seen []string
	for timeout := time.After(time.Minute); ; {
		select {
		case line, ok := <-p.lines:
			if !ok {
				t.Fatalf("the process ended without saying %q: %q", part, seen)
			} else if seen = append(seen, line); strings.Contains(line, part) {
				return line
			}
		case <-timeout:
			t.Fatalf("the process has not said %q: %q", part, seen)
		}
	}
}

func (p process) echoes(t *testing.T, text string) {
	t.Helper()
	fmt.Fprintln(p.input, text)
	p.await(t, text)
}

// witness counts the packets that reach the lab's router and match any of the
// nft expressions, whether or not a server would have noticed them.
func witness(t *testing.T, matches ...string) (count func() int) {
	t.Helper()
	table, _, _ := strings.Cut(lab.UniqueName("witness"), ".")
	nft := func(script string) string {
		out, err := exec.Command("nft", script).CombinedOutput()
		if err != nil {
			t.Fatalf("nft %s: %v: %s", script, err, out)
		}
		return string(out)
	}
	nft(fmt.Sprintf("table inet %s { chain seen { type filter hook prerouting priority raw; %s counter; }; }", table, strings.Join(matches, " counter; ")))
	return func() (packets int) {
		for _, match := range regexp.MustCompile(`packets (\d+)`).FindAllStringSubmatch(nft("list table inet "+table), -1) {
			n, _ := strconv.Atoi(match[1])
			packets += n
		}
		return packets
	}
}

func to(s *lab.Server) []string { return []string{"ip daddr " + s.Address, "ip6 daddr " + s.Address6} }

// assertSilence fails the test if, by its end, any packet has matched.
func assertSilence(t *testing.T, matches ...string) {
	t.Helper()
	count := witness(t, matches...)
	t.Cleanup(func() {
		if n := count(); n > 0 {
			t.Errorf("%d packets got out: %v", n, matches)
		}
	})
}

func at(host string, port int) string { return net.JoinHostPort(host, strconv.Itoa(port)) }

func assertContains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from:\n%s", part, text)
		}
	}
}

// fill puts the values, given as name and value in turn, in place of $NAME.
func fill(template string, pairs ...string) string {
	return os.Expand(template, func(name string) string { return pairs[slices.Index(pairs, name)+1] })
}
