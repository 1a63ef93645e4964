//go:build linux

package sandbox_test

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/sandfleet/terraform-provider-sandfleet/test/harness"
	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
	"github.com/sandfleet/terraform-provider-sandfleet/test/suite"
)

func examplePath(t *testing.T, elements ...string) string {
	return filepath.Join(harness.Root(t), "examples", filepath.Join(elements...))
}

// example uses an example's directory as a module, as its README says.
func example(t *testing.T, name string, cpus float64) string {
	return fmt.Sprintf(`module %q {
  source  = %q
  pool    = sandfleet_host_pool.test.ref
  runtime = sandfleet_gvisor_runtime.test.ref
  image   = sandfleet_rootfs_image.test.ref
  cpus    = %g
}
`, name, examplePath(t, name), cpus)
}

func TestCodingTaskExample(t *testing.T) {
	t.Parallel()
	hosts := lab.NewHosts(t, 2, lab.CPUs(1), lab.User("ann", "callers"))
	apply(t, harness.Provider(t), harness.Pool(hosts, noReserve, `access = { group = "callers" }`),
		harness.GVisor(t), harness.Image(t), example(t, "coding-task", 1))

	dir := t.TempDir()
	repository, results, knownHosts := filepath.Join(dir, "repo"), filepath.Join(dir, "results.tar"), filepath.Join(dir, "known_hosts")
	must(t, os.Mkdir(repository, 0o755))
	must(t, os.WriteFile(filepath.Join(repository, "source"), []byte("abc\n"), 0o644))
	must(t, os.WriteFile(knownHosts, []byte(hosts[0].KnownHosts()+"\n"+hosts[1].KnownHosts()+"\n"), 0o644))
	task := func() lab.Result {
		cmd := exec.Command(examplePath(t, "coding-task", "task.sh"), repository, results,
			`tr a-z A-Z <source >out/built; echo "it's done"; exit 3`, hosts[0].Address, hosts[1].Address)
		cmd.Env = append(os.Environ(), "SSH=ssh -F /dev/null -l ann -i "+lab.ClientKey(t).File+" -o UserKnownHostsFile="+knownHosts)
		return lab.Capture(t, cmd)
	}

	hosts[0].Run(t, "sandfleet create coding")
	if got := task(); got.Code != 3 || got.Stdout != "it's done\n" || !strings.Contains(got.Stderr, "on "+hosts[1].Address) {
		t.Fatalf("with the first host full: %s", got)
	}
	if got := lab.Capture(t, exec.Command("tar", "-xOf", results, "built")); got.Stdout != "ABC\n" {
		t.Errorf("the results hold %s", got)
	}

	hosts[1].Run(t, "sandfleet create coding") // fits only if the task's sandbox is gone
	if got := task(); got.Code != 75 {
		t.Errorf("with both hosts full: %s", got)
	}
}

func installMCPServer(t *testing.T, host *lab.Host) {
	program := filepath.Join(t.TempDir(), "server")
	build := exec.Command("go", "build", "-o", program, examplePath(t, "mcp-server", "server", "main.go"))
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if got := lab.Capture(t, build); got.Code != 0 {
		t.Fatal(got)
	}
	content, err := os.ReadFile(program)
	must(t, err)
	host.WriteFile(t, "/srv/mcp/server", string(content), 0o755)
}

func testMCPExample(t *testing.T, host *lab.Host, target suite.Target) {
	var config struct {
		Servers map[string]struct{ Args []string } `json:"mcpServers"`
	}
	text, err := os.ReadFile(examplePath(t, "mcp-server", "mcp.json"))
	must(t, err)
	must(t, json.Unmarshal(text, &config))
	ssh := host.SSHCommand("root", strings.Join(config.Servers["sandbox"].Args[1:], " "))
	input, err := ssh.StdinPipe()
	must(t, err)
	output, err := ssh.StdoutPipe()
	must(t, err)
	must(t, ssh.Start())

	answers := bufio.NewReader(output)
	ask := func(method, params, want string) []string {
		t.Helper()
		fmt.Fprintf(input, `{"jsonrpc":"2.0","id":1,"method":%q,"params":%s}`+"\n", method, params)
		answer, err := answers.ReadString('\n')
		match := regexp.MustCompile(want).FindStringSubmatch(answer)
		if match == nil {
			t.Fatalf("%s: got %q (%v), want %s", method, answer, err, want)
		}
		return match
	}
	ask("initialize", "{}", `"serverInfo"`)
	fmt.Fprintln(input, `{"jsonrpc":"2.0","method":"notifications/initialized"}`)
	ask("tools/list", "{}", `"name":"shell"`)
	ask("tools/call", `{"name":"shell","arguments":{"command":"hostname >note"}}`, `"isError":false`)
	id := ask("tools/call", `{"name":"shell","arguments":{"command":"id -un; cat note"}}`, `"sandbox\\n(\w{12})\\n"`)[1]

	must(t, input.Close())
	must(t, ssh.Wait())
	target.Script(t, "eventually gone "+id)
}
