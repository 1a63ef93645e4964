//go:build linux

package requests_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
)

// hold keeps a request open in the sandbox, and returns a function that gives
// curl's exit code, or "open".
func (f *fleet) hold(t *testing.T, host, name string) (state func() string) {
	t.Helper()
	f.in(t, f.box, fmt.Sprintf("echo open >/tmp/%s; (set +e; curl -s https://%s/held/%[1]s; echo $? >/tmp/%[1]s) >/dev/null 2>&1 &", name, host))
	lab.Eventually(t, func() error {
		if len(f.got("/held/"+name)) == 0 {
			return fmt.Errorf("%s has not arrived", name)
		}
		return nil
	})
	return func() string { return f.in(t, f.box, "cat /tmp/"+name) }
}

func assertCut(t *testing.T, state func() string) {
	t.Helper()
	lab.Eventually(t, func() error {
		if got := state(); got == "open" || got == "0" {
			return fmt.Errorf("curl's state is %s", got)
		}
		return nil
	})
}

// testChanges makes several changes in one apply, under a sandbox and a container that run.
func (f *fleet) testChanges(t *testing.T) {
	kept, narrowed, uninspected := f.hold(t, "API_HOST", "kept"), f.hold(t, "API_HOST", "narrowed"), f.hold(t, "LATER_HOST", "uninspected")
	second := lab.NewHost(t)
	f.hosts, f.gitVersion, f.tf.Env = append(f.hosts, second), 2, []string{"TF_VAR_git_token=" + gitToken + "-2"}
	f.tf.WriteFile(t, "api.token", apiToken+"-2\n")
	f.apiPaths = `"/v1/*", "/held/kept"`
	f.moreRules = `{ domains = ["LATER_HOST"], methods = ["GET"], paths = ["/later"], credential = sandfleet_credential.api.ref },`
	f.poolExtra = fmt.Sprintf("ca_certificates = file(%q)", f.private.File)
	assertHas(t, f.apply(t).Text(), "It newly allows", f.fill(`GET LATER_HOST/later, with the credential "api"`))

	assertCut(t, narrowed)
	assertCut(t, uninspected)
	if got := kept(); got != "open" {
		t.Errorf("a request that is still allowed ended with %s", got)
	}
	f.in(t, f.box, "curl -sS https://API_HOST/v1/rotated https://GIT_HOST/team/repo.git/HEAD https://LATER_HOST/later https://INTERNAL_HOST/v1/internal")
	f.assertGot(t, "GET API_HOST/v1/rotated"+bearer+"-2")
	f.assertGot(t, "GET GIT_HOST/team/repo.git/HEAD agent:"+gitToken+"-2")
	f.assertGot(t, "GET LATER_HOST/later"+bearer+"-2")
	f.assertGot(t, "GET INTERNAL_HOST/v1/internal"+bearer+"-2")
	assertHas(t, f.host.Exec(t, f.fill("docker exec kept curl -sS https://LATER_HOST/later")).String(), "hello")
	assertHas(t, second.Run(t, "cat /var/lib/sandfleet/credentials/git.json; systemctl is-active sandfleet-inspect"), gitToken+"-2", "active")
	if f.host.Run(t, "cat /var/lib/sandfleet/inspect/authority.key") == second.Run(t, "cat /var/lib/sandfleet/inspect/authority.key") {
		t.Error("two hosts have one authority")
	}
	f.tf.AssertEmptyPlan(t)

	f.hosts = f.hosts[:1]
	f.apply(t)
	second.AssertClean(t)
}

func (f *fleet) testLifeCycle(t *testing.T) {
	f.host.Run(t, "sed -i s/of-git/edited/ /var/lib/sandfleet/credentials/git.json; systemctl stop sandfleet-inspect")
	if out := f.in(t, f.box, "curl -sS https://API_HOST/v1/down || echo failed"); len(f.got("/v1/down")) > 0 || !strings.Contains(out, "failed") {
		t.Errorf("a request passed with no proxy: %s", out)
	}
	assertHas(t, f.tf.Plan(t).Text(), "the credential's file is missing or has changed", "the inspecting proxy is not running")
	f.tf.Must(t, "state", "rm", "sandfleet_credential.api")
	f.tf.Import(t, "sandfleet_credential.api", "api")
	f.mode = "audit"
	f.apply(t)
	// As after a create that failed elsewhere, the value changes and its version does not.
	f.tf.Must(t, "state", "rm", "sandfleet_credential.git")
	f.tf.Env = []string{"TF_VAR_git_token=" + gitToken + "-corrected"}
	f.apply(t)
	f.tf.AssertEmptyPlan(t)

	box := f.host.Run(t, "sandfleet create test")
	f.in(t, box, "curl -sS https://GIT_HOST/team/repo.git/config; curl -sS -X PUT https://API_HOST/audited")
	f.assertGot(t, "GET GIT_HOST/team/repo.git/config agent:"+gitToken+"-corrected")
	if got := f.got("/audited"); len(got) != 1 || strings.Contains(got[0], marker) {
		t.Errorf("what audit mode lets through arrived as %q", got)
	}
	assertHas(t, f.host.Run(t, "sandfleet egress suggest --sandbox "+box), "allow = []\nrequests = [",
		f.fill(`{ domains = ["API_HOST"], methods = ["PUT"], paths = ["/audited"] }`), "credential = sandfleet_credential.git.ref")
}

func (f *fleet) testWithoutRequests(t *testing.T) {
	f.mode, f.noRequests = "enforce", true
	f.apply(t)
	assertHas(t, f.in(t, f.box, "curl -sS https://GIT_HOST/uninspected"), "hello")
	if left := f.host.Exec(t, "ls -d /etc/systemd/system/sandfleet-inspect.service /var/lib/sandfleet/inspect; grep -ls '^Uid:.65522' /proc/*/status").Stdout; left != "" {
		t.Errorf("the proxy is still there: %s", left)
	}
	assertHas(t, f.tf.AssertEmptyPlan(t).Text(), `No rule uses credential "git"`, `No rule uses credential "task"`)
	f.host.Run(t, "docker rm --force kept")
	f.tf.Destroy(t)
	assertHas(t, f.host.Exec(t, "ls /var/lib/sandfleet").Stderr, "No such file")
}
