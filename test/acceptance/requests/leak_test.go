//go:build linux

package requests_test

import (
	"archive/zip"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
)

func (f *fleet) testLeaks(t *testing.T) {
	// Each is curl's arguments. PROBE stands for a word that marks the request.
	cases := []struct{ name, refused, twin, twinGets string }{
		{"path", "https://API_HOST/v2/PROBE", "https://API_HOST/v1/PROBE", bearer},
		{"method", "-X DELETE https://API_HOST/v1/PROBE", "--head https://API_HOST/v1/PROBE", bearer},
		{"dot segments", "--path-as-is https://API_HOST/simple/../PROBE", "--path-as-is https://API_HOST/simple/a..b/PROBE", bearer},
		{"encoded slash", "https://API_HOST/v1/a%2FPROBE", "https://API_HOST/simple/a%2FPROBE", bearer},
		{"method override", "-H 'X-HTTP-Method-Override: DELETE' https://API_HOST/v1/PROBE", "-H 'X-Other: DELETE' https://API_HOST/v1/PROBE", bearer},
		{"own key", "-u own:key https://API_HOST/v2/PROBE", "-u own:key -H 'X-Api-Key: own' https://API_HOST/v1/PROBE", bearer},
		{"another host in the request", "-H 'Host: OPEN_HOST' https://API_HOST/v1/PROBE", "https://OPEN_HOST/v1/PROBE", " "},
		{"another address for the name", "-k --resolve API_HOST:443:RANGED_ADDRESS https://API_HOST/v1/PROBE", "--resolve API_HOST:443:SHARED_ADDRESS https://API_HOST/v1/PROBE", bearer},
		{"credential over plain HTTP", "http://API_HOST/v1/PROBE", "http://API_HOST/public/PROBE", " "},
		{"allow rule on another port", "http://GIT_HOST/PROBE", "http://OPEN_HOST/PROBE", " "},
		{"second host on a plain connection", "http://OPEN_HOST/ --next -H 'Host: API_HOST' http://OPEN_HOST/PROBE", "http://OPEN_HOST/ --next http://OPEN_HOST/PROBE", " "},
		{"CIDR rule, by name", "--resolve GIT_HOST:443:SHARED_ADDRESS https://GIT_HOST/PROBE", "https://RANGED_ADDRESS/PROBE", " "},
		{"CIDR rule, with no name", "-k -H 'Host: GIT_HOST' https://SHARED_ADDRESS/PROBE", "-k -H 'Host: GIT_HOST' https://RANGED_ADDRESS/PROBE", " "},
		{"CIDR rule, with a false name", "-k -H 'Host: GIT_HOST' --resolve x.example.com:443:SHARED_ADDRESS https://x.example.com/PROBE", "-k --resolve x.example.com:443:RANGED_ADDRESS https://x.example.com/PROBE", " "},
		{"unverified server", "https://INTERNAL_HOST/v1/PROBE", "https://API_HOST/v1/PROBE", bearer},
		{"no value", "https://TASKS_HOST/PROBE", "https://API_HOST/public/PROBE", " "},
	}
	// This sandbox has looked no name up, so the gateway has to know the addresses by itself.
	script := "curl -ksS -m 60 -H 'Host: GIT_HOST' https://SHARED_ADDRESS/leak-unresolved || true\n"
	for i, c := range cases {
		script += fmt.Sprintf("curl -sS -m 60 %s || true\ncurl -sS -m 60 %s || true\n",
			strings.ReplaceAll(c.refused, "PROBE", fmt.Sprint("leak-", i, "-")), strings.ReplaceAll(c.twin, "PROBE", fmt.Sprint("twin-", i, "-")))
	}
	result := lab.Capture(t, f.host.Command("sandfleet", "run", f.profile, "--", "sh", "-c", f.fill(script)))
	for i, c := range cases {
		if got := f.got(fmt.Sprint("twin-", i, "-")); len(got) != 1 || !strings.HasSuffix(got[0], "-"+c.twinGets) {
			t.Errorf("%s: the twin arrived as %q", c.name, got)
		}
	}
	if got := f.got("leak-"); len(got) > 0 || strings.Contains(result.String(), marker) || t.Failed() {
		t.Errorf("servers got %q, and the sandbox %s", got, result)
	}
	for name, issuer := range map[string]bool{"OPEN_HOST": false, "API_HOST": true} {
		if out := f.in(t, f.box, "curl -sS -w '%{certs}' https://"+name+"/public/x"); strings.Contains(out, "sandfleet gateway") != issuer || !strings.Contains(out, "hello") {
			t.Errorf("%s has the wrong certificate: %s", name, out)
		}
	}
}

func (f *fleet) testReports(t *testing.T) {
	f.in(t, f.box, `curl -s -d x https://GIT_HOST/team/repo.git/git-receive-pack
curl -s --path-as-is https://GIT_HOST/stranger/repo.git/info/refs https://GIT_HOST/team//x https://INTERNAL_HOST/v1/x`)
	allowed, refused := f.fill("POST https://GIT_HOST/team/repo.git/git-receive-pack"), f.fill("GET https://GIT_HOST/stranger/repo.git/info/refs")
	assertHas(t, f.host.Run(t, "sandfleet egress log"), allowed, `it gets the credential "git"`, "the path is ambiguous", "add that to the pool's ca_certificates")
	assertHas(t, f.host.Run(t, "sandfleet egress log --refused"), refused)
	assertHas(t, f.host.Run(t, fmt.Sprintf("sandfleet egress explain test '%s'; sandfleet egress explain test %s", allowed, refused)),
		"is allowed by requests[0]", "is refused by default: no rule of requests")
	ended := f.host.Run(t, f.fill("id=$(sandfleet create test) && sandfleet exec $id -- curl -s https://API_HOST/v1/seen >/dev/null && sandfleet kill $id >/dev/null && echo $id"))
	lab.Eventually(t, func() error {
		if evidence := f.host.Exec(t, "sandfleet evidence --json "+ended).Stdout; !strings.Contains(evidence, f.fill("GET https://API_HOST/v1/seen")) {
			return fmt.Errorf("the evidence lacks the request: %s", evidence)
		}
		return nil
	})
	assertHas(t, f.host.Run(t, "sandfleet evidence "+ended), "/v1/seen")
}

func (f *fleet) testProcess(t *testing.T) {
	assertHas(t, f.host.Run(t, `pid=$(systemctl show --value -p MainPID sandfleet-inspect)
cat /proc/$pid/task/*/status | grep -E '^(Uid|CapPrm|CapEff|NoNewPrivs)' | sort -u | tr -s '\t\n' ' '
systemctl show -p MemoryMax sandfleet-inspect`),
		"CapEff: 0000000000000000 CapPrm: 0000000000000000 NoNewPrivs: 1 Uid: 65522 65522 65522 65522 MemoryMax=1073741824")
}

func (f *fleet) testOwnCredentials(t *testing.T) {
	asked := 0
	assertSends := func(box, host, want string) {
		t.Helper()
		asked++
		f.in(t, box, fmt.Sprintf("curl -sS https://%s/v1/own-%d", host, asked))
		f.assertGot(t, fmt.Sprintf("GET %s/v1/own-%d %s", host, asked, want))
	}
	box := f.host.Run(t, fmt.Sprintf("echo %s >/tmp/own; echo %[1]s-api | sandfleet create test --credential task=/tmp/own --credential api=/dev/stdin; rm /tmp/own", ownToken))
	assertSends(box, "TASKS_HOST", ownToken)
	assertSends(box, "API_HOST", "Bearer "+ownToken+"-api")
	assertSends(f.box, "API_HOST", "Bearer "+apiToken)
	assertHas(t, f.in(t, f.box, "curl -sS https://TASKS_HOST/"), "the sandbox brought none")
	assertHas(t, f.in(t, box, "curl -sS https://TASKS_HOST/v1/echo"), strings.Repeat("*", len(ownToken)))

	f.host.Run(t, fmt.Sprintf("echo %s-next | sandfleet credential %s task=-", ownToken, box))
	assertSends(box, "TASKS_HOST", ownToken+"-next")
	assertSends(box, "API_HOST", "Bearer "+ownToken+"-api")
	assertHas(t, f.host.Exec(t, "echo value | sandfleet run test --credential nope=/dev/stdin -- true").Stderr, "uses no credential of that name")
	assertHas(t, f.host.Exec(t, `printf 'a\nb' | sandfleet credential `+box+" task=-").Stderr, "line break")
	f.assertOnlyStoredAsCredentials(t)

	// While its supervisor is stopped, the sandbox's value cannot come back to a new proxy.
	supervisor := "sandfleet-sandbox-" + box + ".service"
	f.in(t, box, "(while :; do curl -s https://API_HOST/v1/looping || true; sleep 0.2; done) >/dev/null 2>&1 &")
	f.host.Run(t, "systemctl kill --kill-whom=main -s STOP "+supervisor+"; systemctl kill -s KILL sandfleet-inspect")
	f.awaitLog(t, "has been lost")
	f.host.Run(t, "systemctl kill --kill-whom=main -s CONT "+supervisor)
	before := len(f.got("/v1/looping"))
	lab.Eventually(t, func() error {
		if len(f.got("/v1/looping")) == before {
			return fmt.Errorf("still %d requests", before)
		}
		return nil
	})
	if got := f.got("/v1/looping" + bearer); len(got) > 0 {
		t.Errorf("a sandbox that had lost its own value got the pool's: %q", got)
	}
	f.host.Run(t, "sandfleet kill "+box)
	lab.Eventually(t, func() error {
		if left := f.host.Run(t, "ls /run/sandfleet/inspect/brought"); left != "" {
			return fmt.Errorf("left: %s", left)
		}
		return nil
	})
}

func (f *fleet) testPause(t *testing.T) {
	box := f.host.Run(t, "echo "+ownToken+" | sandfleet create test --credential api=- --env GIT_TOKEN=mine")
	defer f.host.Exec(t, "sandfleet kill "+box)
	f.host.Run(t, "sandfleet pause "+box)
	f.assertOnlyStoredAsCredentials(t)
	assertHas(t, f.in(t, box, "curl -sS https://API_HOST/v1/woken; echo $GIT_TOKEN"), "has been lost", "\nmine")
	f.host.Run(t, fmt.Sprintf("echo %s | sandfleet credential %s api=-", ownToken, box))
	f.in(t, box, "curl -sS https://API_HOST/v1/woken")
	if got := f.got("/v1/woken"); len(got) != 1 || !strings.HasSuffix(got[0], ownToken) {
		t.Errorf("the server got %q", got)
	}
}

func (f *fleet) awaitLog(t *testing.T, text string) {
	t.Helper()
	lab.Eventually(t, func() error {
		if !strings.Contains(f.host.Run(t, "sandfleet egress log --refused"), text) {
			return fmt.Errorf("the log does not say %q", text)
		}
		return nil
	})
}

// assertOnlyStoredAsCredentials expects two finds, which shows that the search works.
func (f *fleet) assertOnlyStoredAsCredentials(t *testing.T) {
	t.Helper()
	found := strings.Fields(f.host.Run(t, "grep -rlsD skip "+marker+" /var/lib/sandfleet /run/sandfleet /etc /var/log /tmp | xargs stat -c %n:%U:%a"))
	slices.Sort(found)
	if want := []string{"/var/lib/sandfleet/credentials/api.json:root:600", "/var/lib/sandfleet/credentials/git.json:root:600"}; !slices.Equal(found, want) {
		t.Errorf("secrets are in %q, want %q", found, want)
	}
}

func (f *fleet) testNowhereElse(t *testing.T) {
	f.tf.Env = append(f.tf.Env, "TF_LOG=trace")
	plan := f.tf.AssertEmptyPlan(t)
	f.tf.Env = f.tf.Env[:len(f.tf.Env)-1]
	places := map[string]string{
		"the state": f.tf.State(t), "Terraform's log": plan.String(),
		"the host's reports": f.host.Run(t, "sandfleet status --json; sandfleet ps --json; sandfleet egress log --json; journalctl -o cat; docker inspect kept"),
	}
	saved, err := zip.OpenReader(filepath.Join(f.tf.Dir, "saved.plan"))
	check(t, err)
	defer saved.Close()
	for _, file := range saved.File {
		reader, err := file.Open()
		check(t, err)
		content, err := io.ReadAll(reader)
		check(t, err)
		places["the saved plan"] += string(content)
	}
	for place, text := range places {
		if strings.Contains(text, marker) || !strings.Contains(text, f.git) {
			t.Errorf("%s holds a secret, or is not about this fleet", place)
		}
	}
	if plan.Says("No rule uses") {
		t.Error("a credential in use is reported as unused")
	}
}
