//go:build linux

package egress_test

import (
	"crypto/md5"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sandfleet/terraform-provider-sandfleet/test/harness"
	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
)

var squid = lab.Layer{Name: "squid", Packages: []string{"squid"}}

// Port 3128 wants a password, and 3129 none.
const squidConfig = `http_port 3128
http_port 3129
auth_param basic program /usr/lib/squid/basic_ncsa_auth /etc/squid/users
auth_param basic casesensitive on
acl open localport 3129
acl known proxy_auth REQUIRED
acl banned dstdomain -n $BANNED
http_access deny banned
http_access allow open
http_access allow known
http_access deny all
cache deny all
cache_mem 0 MB
max_filedescriptors 1024
pinger_enable off
shutdown_lifetime 0 seconds
visible_hostname proxy.example.com
`

func squidUser(password string) string { return fmt.Sprintf("fleet:%x\n", md5.Sum([]byte(password))) }

// TestCompanyProxy has a host whose only ways out are Squid and one internal
// server, and which has no DNS.
func TestCompanyProxy(t *testing.T) {
	t.Parallel()
	const password, nextPassword = "p@ss: w0rd/%", "another-password"
	zone := lab.UniqueName("public")
	site, internal := lab.NewServer(t, "www."+zone, "banned."+zone, "git."+zone, "api."+zone, lab.UniqueName("unlisted")), lab.NewServer(t, "wiki.corp."+zone)
	for _, s := range []*lab.Server{site, internal} {
		s.HTTPS(t, 443, nil)
		s.HTTP(t, 80, nil)
		s.TCP(t, 22, func(conn net.Conn) { fmt.Fprintln(conn, "SSH-2.0-lab") })
	}
	proxy := lab.NewHost(t, squid, lab.Enable("squid.service"),
		lab.File("/etc/squid/squid.conf", fill(squidConfig, "BANNED", "banned."+zone), 0o644), lab.File("/etc/squid/users", squidUser(password), 0o644))
	host := newHost(t)
	host.Run(t, fmt.Sprintf(`ip route delete default; ip -6 route delete default; ip route add %s via %s
		echo %[1]s %[3]s >>/etc/hosts; echo %[4]s proxy.example.com >>/etc/hosts`, internal.Address, lab.Gateway, internal.Name, proxy.Address))
	listens := func() error { return host.Command(probe, "raw", at(proxy.Address, 3128), "shut").Run() }
	lab.Eventually(t, listens)

	configure := func(url, password string, rules ...string) string {
		return harness.Provider(t, fmt.Sprintf("proxy_password = %q", password)) +
			harness.Pool([]*lab.Host{host}, fmt.Sprintf(`network = { proxy = %q, no_proxy = ["corp.%s"] }`, url, zone)) +
			harness.Policy(append(rules, fill(`allow = [{ domains = ["*.$ZONE"], ports = [80, 443] }, { domains = ["git.$ZONE"], ports = [22], address_only = true }]`, "ZONE", zone))...)
	}
	const withUser = "http://fleet@proxy.example.com:3128"
	tf := harness.New(t, configure("http://fleet:secret@proxy.example.com:3128", ""))
	tf.ApplyFails(t, "set proxy_password in the provider block")
	tf.Write(t, configure(withUser, "wrong"))
	tf.ApplyFails(t, "407 Proxy Authentication Required", "proxy_password")
	tf.Write(t, configure(withUser, password+"\n"))
	said := tf.Apply(t).Text()

	b := newNamespace(t, host, "test")
	host.WriteFile(t, "/etc/netns/"+b.id+"/hosts", "", 0o644) // or its clients would read the host's, and ask no resolver
	works := func() {
		t.Helper()
		for _, url := range []string{"https://" + site.Name, "http://" + site.Name, "https://" + internal.Name} {
			assertContains(t, b.reaches(t, "get", url), "hello from")
		}
		assertContains(t, b.reaches(t, "banner", at("git."+zone, 22)), "SSH-2.0")
	}
	works()
	b.isRefused(t, "tcp", at(site.Name, 22))
	b.isRefused(t, "get", "https://unlisted.example.com")
	assertContains(t, b.isRefused(t, "tls", at(site.Name, 443), "unlisted.example.com"), "access denied")
	assertContains(t, b.isRefused(t, "get", "https://banned."+zone), "connection refused")
	assertContains(t, host.Run(t, "sandfleet egress explain test "+site.Name+":443"), "is allowed", "network.proxy")
	log := host.Run(t, "sandfleet egress log")
	assertContains(t, log, "network.proxy answered 403")
	var asked string
	lab.Eventually(t, func() error {
		asked = proxy.Run(t, "cat /var/log/squid/access.log")
		return mentions(asked, "banned."+zone)
	})
	if strings.Contains(asked, "unlisted") {
		t.Errorf("Squid was asked for:\n%s", asked)
	}

	t.Log("The password is in one file of the host, and nowhere else.")
	state, _ := os.ReadFile(filepath.Join(tf.Dir, "terraform.tfstate"))
	for place, text := range map[string]string{"state": string(state), "apply": said, "log": log, "journal": host.Run(t, "journalctl")} {
		if text == "" || strings.Contains(text, "w0rd") {
			t.Errorf("the %s is empty, or holds the password", place)
		}
	}
	if got := host.Run(t, "grep -rlF -D skip w0rd/% /var/lib/sandfleet /run/sandfleet /etc | xargs stat -c '%n %a'"); got != "/var/lib/sandfleet/egress/proxy-password 400" {
		t.Errorf("the password is in %s", got)
	}

	t.Log("A changed password shows as drift, and an apply brings the new one.")
	proxy.WriteFile(t, "/etc/squid/users", squidUser(nextPassword), 0o644)
	proxy.Run(t, "systemctl restart squid")
	lab.Eventually(t, listens)
	tf.Write(t, configure(withUser, nextPassword))
	tf.Apply(t).AssertSays(t, "407")
	works()

	t.Log("A proxy with no password.")
	tf.Write(t, configure("http://"+at(proxy.Address, 3129), ""))
	tf.Apply(t)
	works()
	host.Run(t, "test ! -e /var/lib/sandfleet/egress/proxy-password")

	t.Log("The inspecting proxy leaves the same way.")
	tf.Write(t, configure(withUser, nextPassword, fmt.Sprintf(`requests = [{ domains = ["api.%s"], methods = ["GET"], paths = ["/"] }]`, zone)))
	tf.Apply(t)
	assertContains(t, b.reaches(t, "tls", at("api."+zone, 443), "api."+zone), "hello from")
	assertContains(t, host.Run(t, "sandfleet egress log --json"), `"kind":"request"`)

	for server, from := range map[*lab.Server]*lab.Host{site: proxy, internal: host} {
		for _, visit := range server.Visits() {
			if got := visit.From.String(); got != from.Address && got != from.Address6 {
				t.Errorf("%s was visited from %s", server.Name, got)
			}
		}
	}
}
