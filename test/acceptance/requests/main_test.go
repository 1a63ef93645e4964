//go:build linux

// Package requests_test judges request rules and credentials by what the lab's
// servers and the sandbox received. Each refusal has an allowed twin.
package requests_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sandfleet/terraform-provider-sandfleet/test/harness"
	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
)

// clients is on Debian 13 for its Python, which checks certificates strictly.
var clients = lab.Layer{Name: "request-clients", Packages: []string{"git", "python3", "python3-pip", "python3-grpcio", "python3-websockets", "nodejs", "npm", "bubblewrap"}}.On(lab.Debian13Engines)

func TestMain(m *testing.M) { harness.Main(m, clients) }

// Every secret starts with marker, so that one search finds any of them.
const (
	marker   = "s3cr3t"
	gitToken = marker + "-of-git"
	apiToken = marker + "-of-api"
	ownToken = marker + "-of-a-task"
)

// fleet is one host, with gVisor also under Docker, and one sandbox that stays.
type fleet struct {
	*world
	host *lab.Host
	tf   *harness.Workspace
	box  string
	// profile is that of box.
	profile string

	// These go into the configuration.
	hosts      []*lab.Host
	poolExtra  string
	gitVersion int
	mode       string
	apiPaths   string
	moreRules  string
	noRequests bool
}

func TestRequestsAndCredentials(t *testing.T) {
	t.Parallel()
	f := &fleet{world: newWorld(t), host: newHost(t), tf: harness.New(t), profile: "test", gitVersion: 1, mode: "enforce", apiPaths: `"/v1/*", "/held/*"`}
	f.hosts = []*lab.Host{f.host}
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(f.host.Exec(t, "journalctl -n 40 -u 'sandfleet*'; sandfleet egress log --refused | tail -n 40").Stdout)
		}
	})
	f.tf.Env = []string{"TF_VAR_git_token=" + gitToken + "\n"}
	f.tf.WriteFile(t, "api.token", asPowerShellSaves(apiToken+"\r\n"))
	f.write(t)
	assertHas(t, f.tf.Must(t, "plan", "-out=saved.plan").Text(), "is new: check what it opens", f.fill(`GET, POST GIT_HOST/team/repo.git/**, with the credential "git"`),
		f.fill("It would have been a way round requests[0], so it does not apply to GIT_HOST"))
	f.tf.Must(t, "apply", "saved.plan")
	f.box = f.host.Run(t, "sandfleet create test")

	t.Run("bubblewrap", f.testBubblewrap)
	t.Run("real clients", f.testClients)
	t.Run("Docker", f.testDocker)
	t.Run("stolen push", f.testStolenPush)
	t.Run("leaks", f.testLeaks)
	t.Run("log and explanations", f.testReports)
	t.Run("the proxy's process", f.testProcess)
	t.Run("per task", f.testOwnCredentials)
	t.Run("per task, through a pause", f.testPause)
	t.Run("secrets are nowhere else", f.testNowhereElse)
	t.Run("changes", f.testChanges)
	t.Run("drift, import and audit", f.testLifeCycle)
	t.Run("without requests", f.testWithoutRequests)
}

// testBubblewrap runs the parts that depend on the runtime.
func (f *fleet) testBubblewrap(t *testing.T) {
	light := *f
	light.profile, light.box = "light", f.host.Run(t, "sandfleet create light")
	t.Run("real clients", light.testClients)
	t.Run("leaks", light.testLeaks)
	f.host.Run(t, "sandfleet kill "+light.box)
	f.mu.Lock()
	defer f.mu.Unlock()
	f.received = nil
}

func newHost(t *testing.T) *lab.Host {
	t.Helper()
	lab.Require(t)
	get := filepath.Join(t.TempDir(), "get")
	build := exec.Command("go", "build", "-trimpath", "-buildvcs=false", "-ldflags=-s -w", "-o", get, "./testdata/get")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	options := []lab.Option{clients, lab.Enable("docker.service")}
	for target, source := range map[string]string{"/usr/local/bin/get": get, "/usr/local/clients.py": "testdata/clients.py", "/root/image.tar": lab.SaveImage(t, lab.Busybox(t))} {
		content, err := os.ReadFile(source)
		check(t, err)
		options = append(options, lab.File(target, string(content), 0o755))
	}
	host := lab.NewHost(t, options...)
	host.Run(t, "systemctl start docker && docker load -i /root/image.tar")
	return host
}

const credentials = `
variable "git_token" {
  type      = string
  ephemeral = true
}
resource "sandfleet_credential" "git" {
  pool             = sandfleet_host_pool.test.ref
  name             = "git"
  value_wo         = var.git_token
  value_wo_version = %d
  basic_user       = "agent"
  env              = "GIT_TOKEN"
}
resource "sandfleet_credential" "api" {
  pool       = sandfleet_host_pool.test.ref
  name       = "api"
  value_file = "api.token"
}
resource "sandfleet_credential" "task" {
  pool   = sandfleet_host_pool.test.ref
  name   = "task"
  header = "X-Api-Key"
}
`

const rules = `requests = [
    { domains = ["GIT_HOST"], methods = ["GET", "POST"], paths = ["/team/repo.git/**"], credential = sandfleet_credential.git.ref },
    { domains = ["API_HOST", "INTERNAL_HOST"], methods = ["GET"], paths = [%s], ports = [80, 443], cidrs = ["0.0.0.0/0", "::/0", "10.77.0.0/24"], credential = sandfleet_credential.api.ref },
    { domains = ["API_HOST"], methods = ["GET", "POST"], paths = ["/simple/**", "/@team/**", "/grpc.health.v1.Health/*"], credential = sandfleet_credential.api.ref },
    { domains = ["API_HOST"], methods = ["GET"], paths = ["/public/*"], ports = [80, 443] },
    { domains = ["TASKS_HOST"], methods = ["GET"], paths = ["/**"], credential = sandfleet_credential.task.ref },
    %s
  ]`

const expectations = `expect = {
    allowed = ["POST https://GIT_HOST/team/repo.git/git-receive-pack"]
    denied  = ["POST https://GIT_HOST/stranger/repo.git/git-receive-pack"]
  }`

// write gives sandboxes the host's programs, and no certificates but their image's.
func (f *fleet) write(t *testing.T) {
	t.Helper()
	const onFirstHost = `selector = { clients = "yes" }`
	hosts := []string{"a = " + harness.Host(f.host, `labels = { clients = "yes" }`)}
	for _, host := range f.hosts[1:] {
		hosts = append(hosts, "b = "+harness.Host(host))
	}
	profile := []string{onFirstHost, harness.WithPolicy, "limits = { cpus = 1, memory_mib = 768, disk_mib = 128 }", "reserve = { cpus = 0.1 }",
		`mounts = [for target, source in { "/usr" = "/usr", "/lib" = "/usr/lib", "/lib64" = "/usr/lib64" } : { source = source, target = target }]`}
	requests := fmt.Sprintf(rules, f.apiPaths, f.moreRules)
	if f.noRequests {
		requests = ""
	} else if f.mode == "enforce" {
		requests += "\n" + expectations
	}
	f.tf.Write(t, harness.Provider(t), harness.PoolOf(hosts, f.poolExtra), fmt.Sprintf(credentials, f.gitVersion),
		harness.Policy(fmt.Sprintf("mode = %q", f.mode), f.fill(requests), f.fill(`allow = [
    { domains = ["GIT_HOST", "OPEN_HOST", "LATER_HOST"], ports = [80, 443] },
    { cidrs = ["SHARED_ADDRESS", "RANGED_ADDRESS"], ports = [443] },
  ]`)),
		harness.GVisor(t, onFirstHost, "register = { docker = { "+harness.WithPolicy+" } }"), f.image(t, onFirstHost),
		harness.Profile(append(profile, "evidence = true")...),
		harness.Bubblewrap(onFirstHost), harness.NamedProfile("light", "sandfleet_bubblewrap_runtime.test", profile...))
}

// image is the same archive at each call, so that only what a test changes is applied.
func (f *fleet) image(t *testing.T, extra string) string {
	t.Helper()
	path := filepath.Join(f.tf.Dir, "image.tar")
	if _, err := os.Stat(path); err != nil {
		content, err := os.ReadFile(lab.SaveImage(t, lab.Busybox(t)))
		check(t, err)
		check(t, os.WriteFile(path, content, 0o600))
	}
	return harness.ImageFrom(path, extra)
}

func (f *fleet) apply(t *testing.T) harness.Result {
	t.Helper()
	f.write(t)
	return f.tf.Apply(t)
}

// in runs a script in a sandbox, and returns all that it printed.
func (f *fleet) in(t *testing.T, box, script string) string {
	t.Helper()
	result := lab.Capture(t, f.host.Command("sandfleet", "exec", box, "--timeout", "5m", "--", "sh", "-ec", f.fill(script)))
	return strings.TrimSpace(result.Stdout + result.Stderr)
}

// assertGot fails unless the server has had a request, given as "METHOD host/path credential".
func (f *fleet) assertGot(t *testing.T, request string) {
	t.Helper()
	if request = f.fill(request); len(f.got(request)) == 0 {
		t.Errorf("the server did not get %q, only %q", request, f.got(strings.Fields(request)[1]))
	}
}

func assertHas(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from:\n%s", part, text)
		}
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// asPowerShellSaves gives ASCII text as UTF-16 with a byte order mark.
func asPowerShellSaves(text string) string {
	return "\xff\xfe" + strings.Join(strings.Split(text, ""), "\x00") + "\x00"
}
