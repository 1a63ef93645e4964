//go:build linux

// Package pipelines runs the pipeline example as a CI system would.
package pipelines

import (
	"archive/zip"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/sandfleet/terraform-provider-sandfleet/test/harness"
	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
)

func TestMain(m *testing.M) { harness.Main(m) }

// login is what a job is given.
type login struct {
	user, statePassword string
	key                 lab.Key
}

// stateServer is a backend that only the password "write-secret" may change.
func stateServer(t *testing.T) string {
	var mu sync.Mutex
	var state []byte
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		switch _, password, _ := r.BasicAuth(); {
		case r.Method == http.MethodGet:
			_, _ = w.Write(state)
		case password != "write-secret":
			w.WriteHeader(http.StatusForbidden)
		case r.URL.Path == "/state":
			state, _ = io.ReadAll(r.Body)
		}
	}))
	t.Cleanup(server.Close)
	return server.URL
}

// repository is a user's repository, and the CI system that runs its jobs.
type repository struct{ dir, backend, mirror string }

func run(t *testing.T, dir string, argv ...string) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), argv[0], argv[1:]...)
	cmd.Dir = dir
	if result := lab.Capture(t, cmd); result.Code != 0 {
		t.Fatalf("%q: %s", argv, result)
	}
}

func newRepository(t *testing.T) *repository {
	r := &repository{dir: t.TempDir(), backend: stateServer(t), mirror: harness.ProviderMirror(t)}
	for _, dir := range []string{"examples/pipelines", "modules/fleet"} {
		if err := os.CopyFS(filepath.Join(r.dir, dir), os.DirFS(filepath.Join(harness.Root(t), dir))); err != nil {
			t.Fatal(err)
		}
	}
	run(t, r.dir, "git", "init", "-q")
	return r
}

func (r *repository) commit(t *testing.T, variables string) {
	t.Helper()
	if err := os.WriteFile(filepath.Join(r.dir, "examples/pipelines/hosts.auto.tfvars"), []byte(variables), 0o644); err != nil {
		t.Fatal(err)
	}
	run(t, r.dir, "git", "add", ".")
	run(t, r.dir, "git", "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-qm", "Change the fleet")
}

// job runs one step in a new clone, with an empty home and no terminal.
func (r *repository) job(t *testing.T, as login, wantCode int, args ...string) harness.Result {
	t.Helper()
	runner := harness.NewEmpty(t)
	run(t, runner.Dir, "git", "clone", "-q", r.dir, "checkout")
	cmd := exec.CommandContext(t.Context(), "./pipeline.sh", args...)
	cmd.Dir = filepath.Join(runner.Dir, "checkout/examples/pipelines")
	cmd.Env = append(runner.Environment(t), "TF_CLI_CONFIG_FILE=", "TERRAFORM="+runner.Tool, "PROVIDER_MIRROR="+r.mirror,
		"TF_HTTP_ADDRESS="+r.backend+"/state", "TF_HTTP_LOCK_ADDRESS="+r.backend+"/lock", "TF_HTTP_UNLOCK_ADDRESS="+r.backend+"/lock",
		"TF_HTTP_USERNAME="+as.user, "TF_HTTP_PASSWORD="+as.statePassword,
		"SANDFLEET_SSH_USER="+as.user, "SANDFLEET_SSH_PRIVATE_KEY="+as.key.Private)
	result := harness.Result{Result: lab.Capture(t, cmd)}
	if result.Code != wantCode {
		t.Fatalf("%q: want exit code %d: %s", args, wantCode, result)
	}
	return result
}

func TestPipeline(t *testing.T) {
	t.Parallel()
	hosts := lab.NewHosts(t, 2, lab.User("planner", "planners"))
	planner, ops := login{"planner", "read-secret", lab.ClientKey(t)}, login{lab.Login, "write-secret", lab.ClientKey(t)}
	variables := fmt.Sprintf("hosts = { a = %s, b = %s }\nimage = %q\ngvisor = { version = %q, mirror = %q }\n",
		harness.Host(hosts[0]), harness.Host(hosts[1]), lab.NewRegistry(t).Push(t, "python:1", lab.Busybox(t)), lab.GVisorVersion, lab.NewMirror(t).GVisorURL)
	repo, saved := newRepository(t), t.TempDir()
	repo.commit(t, variables)

	repo.job(t, planner, 0, "plan", saved).AssertSays(t, "4 to add", "### Newly allowed - `module.fleet.sandfleet_host_pool.this`: `access.group` gains `sandfleet`")
	repo.job(t, ops, 0, "apply", saved).AssertSays(t, "4 added")
	repo.job(t, planner, 0, "gate")

	hosts[1].Run(t, "rm /var/lib/sandfleet/rootfs/python.ext4")
	repo.job(t, planner, 2, "drift").AssertSays(t, `"b"`, "python.ext4 does not lead to")
	repo.job(t, planner, 1, "gate").AssertSays(t, "not fit for work")
	repo.job(t, planner, 0, "plan", saved).AssertSays(t,
		"### Newly allowed None. ### Hosts touched - `b` of `agents`: `module.fleet.sandfleet_rootfs_image.this[\"python\"]` ### Interrupts running work None.")
	assertNoSecret(t, filepath.Join(saved, "tfplan"), planner.statePassword, strings.Split(planner.key.Private, "\n")[2])
	repo.job(t, ops, 0, "apply", saved).AssertSays(t, "1 changed")
	repo.job(t, planner, 0, "drift")

	repo.commit(t, variables+"min_sandboxes = 100000\n")
	repo.job(t, ops, 1, "apply", saved).AssertSays(t, "made from other files")
	hosts[1].Cut(t)
	repo.job(t, planner, 1, "gate").AssertSays(t, "Hosts that do not answer: b.", "Only 0 more sandboxes fit, and 100000 must.")
}

func assertNoSecret(t *testing.T, plan string, secrets ...string) {
	t.Helper()
	archive, err := zip.OpenReader(plan)
	if err != nil {
		t.Fatal(err)
	}
	defer archive.Close()
	for _, file := range archive.File {
		content, err := fs.ReadFile(archive, file.Name)
		for _, secret := range secrets {
			if err != nil || strings.Contains(string(content), secret) {
				t.Errorf("%s in the saved plan holds %q, or cannot be read: %v", file.Name, secret, err)
			}
		}
	}
}

func TestHostsFromAnotherProvider(t *testing.T) {
	t.Parallel()
	host := lab.NewHost(t)
	example, err := os.ReadFile(filepath.Join(harness.Root(t), "examples/hosts-from-provider/main.tf"))
	if err != nil {
		t.Fatal(err)
	}
	tf := harness.NewEmpty(t)
	tf.WriteFile(t, "main.tf", string(example)+harness.Provider(t))
	tf.WriteFile(t, "terraform.tfvars", fmt.Sprintf("addresses = { a = %q }", host.Address))
	tf.Init(t)
	tf.Apply(t)
	host.Wipe(t)
	tf.Apply(t, "-var=generation=2")
	tf.AssertAttributes(t, "sandfleet_host_pool.agents", map[string]string{"status.a.state": "ready", "ref.hosts.a.host_key": host.HostKey})
}
