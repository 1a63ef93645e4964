//go:build linux

package upgrade_test

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/sandfleet/terraform-provider-sandfleet/test/harness"
	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
)

const (
	noReserve   = "reserve = { cpus = 0, memory_mib = 0 }"
	smallLimits = "limits = { cpus = 0.25, memory_mib = 128, disk_mib = 32 }"
	currentLink = "readlink /opt/sandfleet/bin/sandfleet"
)

func TestUpgradeUnderRunningWork(t *testing.T) {
	t.Parallel()
	allowed, refused := lab.NewServer(t, lab.UniqueName("allowed")), lab.NewServer(t, lab.UniqueName("refused"))
	finish := make(chan struct{})
	slow := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/long" {
			// The client's buffer must overflow before the test sees a byte.
			w.Header().Set("Content-Length", fmt.Sprint(len("begun\nthe whole answer\n")+1<<16))
			fmt.Fprint(w, "begun\n"+strings.Repeat(".", 1<<16))
			_ = http.NewResponseController(w).Flush()
			select {
			case <-finish:
			case <-r.Context().Done():
			}
		}
		fmt.Fprintln(w, "the whole answer")
	})
	allowed.HTTP(t, 80, slow)
	allowed.HTTP(t, 81, slow)
	refused.HTTP(t, 80, nil)

	image := lab.SaveImage(t, lab.Busybox(t))
	archive, err := os.ReadFile(image)
	if err != nil {
		t.Fatal(err)
	}
	host := lab.NewHost(t, lab.Engines, lab.File("/root/image.tar", string(archive), 0o600))
	host.Run(t, "systemctl start docker && docker load -i /root/image.tar && docker run --rm example.com/lab true")
	host.MarkFresh(t)
	tf := released(t, harness.Provider(t), harness.Pool([]*lab.Host{host}, noReserve), harness.ImageFrom(image),
		oldGVisor(t, "register = { docker = { "+harness.WithPolicy+" } }"),
		harness.Policy(fmt.Sprintf("allow = [{ domains = [%q], ports = [80] }, { cidrs = [%q], ports = [81] }]", allowed.Name, allowed.Address)),
		harness.Profile(harness.WithPolicy, smallLimits, "evidence = true", "warm_per_host = 1"))
	tf.Apply(t)
	oldAgent := host.Run(t, currentLink)

	host.Run(t, `! sandfleet run test --name ended -- nslookup before.example.com &&
		sandfleet create test --name kept && sandfleet exec kept -- sh -c 'echo written before >file' &&
		docker run -d --name filtered --runtime=runsc example.com/lab sleep 3600`)
	byAddress, byName := beginDownload(t, host, allowed.Address+":81"), beginDownload(t, host, allowed.Name)

	reach := fmt.Sprintf("sh -c 'wget -qO- http://%s/ && ! wget -qO- http://%s/ 2>/dev/null && echo only'", allowed.Name, refused.Address)
	stillWorks := func(t *testing.T) {
		assertPrints(t, host, map[string]string{
			"sandfleet exec kept -- cat file":            "written before",
			"sandfleet cp kept:file - | tar -xO":         "written before",
			"sandfleet ps":                               "kept",
			"sandfleet exec kept -- " + reach:            "the whole answer\nonly",
			"sandfleet run test -- " + reach:             "the whole answer\nonly",
			"docker exec filtered " + reach:              "the whole answer\nonly",
			"sandfleet evidence ended":                   "nslookup before.example.com",
			"sandfleet evidence kept":                    "written before",
			"sandfleet egress log":                       "before.example.com",
			"sandfleet exec kept --detach -- true; :":    "new sandbox",
			"sandfleet exec kept --user root -- id; :":   "new sandbox",
			"sandfleet dial kept 80 </dev/null; echo $?": "125",
		})
	}

	// With only the pool applied, the new agent starts sandboxes from images that have the old init.
	switchProvider(t, tf)
	tf.Apply(t, "-target=sandfleet_host_pool.test")
	if host.Run(t, currentLink) == oldAgent {
		t.Fatal("the agent was not upgraded")
	}
	t.Run("with the new agent and the old image", stillWorks)
	tf.Apply(t)
	tf.AssertEmptyPlan(t)
	t.Run("with everything upgraded", stillWorks)

	close(finish)
	if whole, err := byAddress(); err != nil || !whole {
		t.Errorf("the download that spanned the upgrade was cut: %v", err)
	}
	// The released egress service cannot hand its connections over, so it resets them after a grace.
	if whole, err := byName(); err == nil && !whole {
		t.Error("a download that the upgrade cut looks complete")
	}
	if visits := refused.Visits(); len(visits) > 0 {
		t.Errorf("the refused server was reached: %v", visits)
	}
	tf.Destroy(t)
	host.Run(t, "! docker exec filtered true && docker rm -f filtered")
	host.AssertClean(t, "/var/lib/docker", "/var/lib/containerd", "/run/docker", "/run/containerd", "docker.service/.control")
}

// beginDownload returns once a sandbox has had the first bytes. The function that
// it returns waits for the rest.
func beginDownload(t *testing.T, host *lab.Host, server string) func() (whole bool, err error) {
	t.Helper()
	download := host.Command("sandfleet", "run", "test", "--", "wget", "-qO-", "http://"+server+"/long")
	pipe, err := download.StdoutPipe()
	if err == nil {
		err = download.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	output := bufio.NewReader(pipe)
	if line, err := output.ReadString('\n'); line != "begun\n" {
		t.Fatalf("the download began with %q: %v", line, err)
	}
	return func() (bool, error) {
		rest, _ := io.ReadAll(output)
		return strings.HasSuffix(string(rest), "the whole answer\n"), download.Wait()
	}
}

// The released agent drops fields that it does not know. On a host where it stays,
// nothing that has such a field may become ready.
func TestAHostWhoseUpgradeFailed(t *testing.T) {
	t.Parallel()
	hosts := lab.NewHosts(t, 2)
	behind := hosts[1]
	pool := harness.Provider(t) + harness.Pool(hosts, noReserve, "rollout = { max_failed_hosts = 1 }")
	tf := released(t, pool, harness.Policy(`allow = [{ domains = ["git.example.com", "paste.example.com"] }]`))
	tf.Apply(t)

	const dropIn = "/etc/systemd/system/sandfleet.service.d/old.conf"
	oldAgent := behind.Run(t, currentLink)
	behind.WriteFile(t, dropIn, "[Service]\nExecStartPre=/usr/bin/test /opt/sandfleet/bin/sandfleet -ef "+oldAgent+"\n", 0o644)
	behind.Run(t, "systemctl daemon-reload")
	switchProvider(t, tf)

	// A tightening that the old agent understands still reaches it.
	const policy, record = "sandfleet_egress_policy.test", "cat /var/lib/sandfleet/records/policy.test.json"
	tf.Write(t, pool, harness.Policy(`allow = [{ domains = ["git.example.com"] }]`))
	tf.Apply(t)
	tf.AssertAttributes(t, "sandfleet_host_pool.test", map[string]string{"status.a.state": "ready", "status.b.state": "failed"})
	before := behind.Run(t, record)
	if behind.Run(t, currentLink) != oldAgent || strings.Contains(before, "paste.example.com") {
		t.Fatalf("want the old agent with the tightened policy, got:\n%s", before)
	}

	tf.Write(t, pool, harness.Policy(`allow = [{ domains = ["git.example.com"] }]`,
		`requests = [{ domains = ["git.example.com"], methods = ["GET"], paths = ["/team/**"] }]`))
	tf.Run(t, "apply", "-auto-approve").AssertSays(t, `host "b"`, `does not know the setting "requests"`)
	tf.AssertAttributes(t, policy, map[string]string{"status.a.state": "ready", "status.b.state": "pending"})
	if after := behind.Run(t, record); after != before {
		t.Errorf("the old agent took the policy:\n%s", after)
	}

	behind.Run(t, "rm "+dropIn+" && systemctl daemon-reload")
	tf.Apply(t)
	tf.AssertAttributes(t, policy, map[string]string{"status.b.state": "ready"})
	tf.AssertEmptyPlan(t)
}
