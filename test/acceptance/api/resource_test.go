//go:build linux

package api_test

import (
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/apicert"
	"github.com/sandfleet/terraform-provider-sandfleet/test/apitest"
	"github.com/sandfleet/terraform-provider-sandfleet/test/harness"
	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
)

// given returns a certificate from the lab's public authority, and its key.
func given(t *testing.T, names ...string) (certificate, key string) {
	pair := lab.PublicCA(t).Issue(t, names...)
	der, err := x509.MarshalPKCS8PrivateKey(pair.PrivateKey)
	if err != nil {
		t.Fatal(err)
	}
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: pair.Certificate[0]})), string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}))
}

func (w *world) testResource(t *testing.T) {
	a, b, c := w.hosts[0], w.hosts[1], w.hosts[2]
	tf, entries := w.tf, w.entries("a", "b", "c")
	box := w.through(b).Create(t, small).Through(w.through(a))
	works := func(step string, box apitest.Sandbox) {
		t.Helper()
		if out := box.Run(t, "echo ok"); out != "ok\n" {
			t.Errorf("after %s, a command printed %q", step, out)
		}
	}
	pid := func() string { return a.Run(t, "systemctl show -P MainPID sandfleet-api") }

	tf.Write(t, w.fleet, pool(append(entries[:2:2], "c = "+harness.Host(c, "drain = true"))), api())
	if result := tf.Plan(t); !result.Says("0 to add, 1 to change") {
		t.Errorf("draining a host should change only the pool:\n%s", result)
	}

	// Drift, a host's new name and the resource's own are mended together, and cost no sandbox.
	b.Run(t, "chmod 644 /var/lib/sandfleet/api/config.json")
	c.Run(t, "systemctl disable --now sandfleet-api; rm -r /var/lib/sandfleet/api")
	tf.Write(t, w.fleet, pool(entries), api())
	tf.Plan(t).AssertSays(t, "config.json is missing or has changed", "sandfleet-api.service is not enabled", "read the host's key")
	before := pid()
	tf.Write(t, w.fleet, pool(w.entries("z", "b", "c")), api(`name = "renamed"`))
	tf.Apply(t)
	works("a rename", box)
	renamed := strings.SplitAfter(w.authorities, "-----END")[0]
	if tf.Output(t, "ca_certificates", &w.authorities); !strings.Contains(w.authorities, renamed) {
		t.Error("a rename changed what clients must trust")
	}
	fresh := w.through(c).Create(t, small).Through(w.through(a))
	works("a host got a new key", fresh)
	fresh.Kill(t)

	tf.Must(t, "state", "rm", address)
	tf.Import(t, address, "renamed")
	tf.Apply(t)
	tf.AssertEmptyPlan(t)
	works("an import, with the authorities from before it", box)

	certificate, key := given(t, "*."+domain)
	tf.WriteFile(t, "chain.pem", "\ufeff"+strings.ReplaceAll(certificate, "\n", "\r\n"))
	tf.WriteFile(t, "key.pem", key)
	own := []string{`name = "renamed"`, `certificate = file("chain.pem")`, `private_key_wo = file("key.pem")`, fmt.Sprintf("host_addresses = { c = %q }", w.client.Address6)}
	tf.Write(t, w.fleet, pool(w.entries("z", "b", "c")), api(own...))
	tf.Apply(t).AssertSays(t, "The other hosts cannot reach the API of 1 host") // nothing listens at that address
	box = box.Through(apitest.NewClient(a.Address+":443", domain, lab.PublicCA(t).PEM, w.key))
	works("a new certificate", box)
	if strings.Contains(tf.State(t), strings.Split(key, "\n")[1]) {
		t.Error("the state holds the private key")
	}
	if pid() != before {
		t.Error("the API was restarted, which ends its clients' streams")
	}

	if err := os.WriteFile(filepath.Join(tf.Home, "key.pem"), []byte(key), 0o600); err != nil {
		t.Fatal(err)
	}
	own[2] = `private_key_file = "~/key.pem"`
	tf.Write(t, w.fleet, pool(w.entries("z", "b", "c")), api(own...))
	tf.Apply(t)
	works("a key from a file", box)

	// A port that is taken fails on the first host, which goes back to the old one.
	tf.Write(t, w.fleet, pool(w.entries("z", "b", "c")), api(append(own, "port = 22")...))
	tf.ApplyFails(t, "address already in use", "Choose another port")
	works("a failed change", box)

	tf.Destroy(t, "-target="+address)
	if left := a.Run(t, "ls -d /var/lib/sandfleet/api /etc/systemd/system/sandfleet-api* 2>/dev/null; systemctl is-active sandfleet-api; true"); left != "inactive" {
		t.Errorf("destroying the API left %s", left)
	}
	if !strings.Contains(b.Run(t, "sandfleet ps --json"), box.ID) {
		t.Error("destroying the API ended a sandbox")
	}
	b.Run(t, "sandfleet kill "+box.ID)
	tf.Destroy(t)
	for _, host := range w.hosts {
		host.AssertClean(t)
	}
}

func TestPlanErrors(t *testing.T) {
	lab.Require(t)
	certificate, _ := given(t, "*."+domain)
	foreign, foreignKey := given(t, "*.example.net")
	otherKey, _ := apicert.NewKey()
	resource := func(name, arguments string) string {
		return fmt.Sprintf("resource \"sandfleet_api\" %q {\n pool = sandfleet_host_pool.test.ref\n name = %[1]q\n %s\n}\n", name, arguments)
	}
	withDomain := fmt.Sprintf("domain = %q\n", domain)
	base := harness.Provider(t) + harness.PoolOf([]string{`a = { address = "192.0.2.250" }`})
	tf := harness.New(t, base, resource("a", `domain = "https://*.example.com"`), resource("b", withDomain+`listen_address = "192.0.2.1:443"`),
		resource("c", withDomain+`private_key_file = "key.pem"`))
	tf.PlanFails(t, "is not a domain", "is not an IP address", `"certificate" must be specified`)
	tf.Write(t, base,
		resource("a", withDomain+fmt.Sprintf("certificate = %q\nprivate_key_wo = %q", foreign, foreignKey)),
		resource("b", withDomain+fmt.Sprintf("certificate = %q\nprivate_key_wo = %q", certificate, otherKey)),
		resource("c", withDomain+fmt.Sprintf("certificate = %q", certificate)))
	tf.PlanFails(t, "not for api."+domain, "read the private key", "set private_key_wo or private_key_file")
}
