//go:build linux

package egress_test

import (
	"fmt"
	"net"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/sandfleet/terraform-provider-sandfleet/test/harness"
	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
)

const narrowMTU = 1400

// clientCases are scripts, each with a part of what it must print on the host.
// $WEB is allowed by name, and $DIRECT by address.
var clientCases = map[string][2]string{
	"a chunked body is cut":       {"curl -s http://$WEB/cut-chunked", "exit 18"},
	"a sized body is cut":         {"curl -s http://$WEB/cut-length", "exit 18"},
	"a body ends in a reset":      {"curl -s http://$WEB/reset", "helloexit 56"},
	"no answer":                   {"curl -s http://$WEB/silence", "exit 52"},
	"not HTTP":                    {"get /garbage", "this is not HTTP"},
	"an odd response":             {"get /odd", `Fine, thanks\nx-lower`},
	"response trailers":           {"get /trailers", "X-Sum: 42"},
	"early hints":                 {"get /hints", "103 Early"},
	"a large header and body":     {"get /large", "bytes, "},
	"odd headers":                 {`get /echo 'X-Forwarded-For: 192.0.2.9\r\nz-lower:a\r\nTE: trailers\r\nConnection: X-Hop\r\nX-Hop: \xff\r\nA: 1\r\nA: 2\r\n'`, "X-Forwarded-For: 192.0.2.9"},
	"an odd target":               {`get '//a/../%zz|{/echo?a=1;b'`, "%zz"},
	"an absolute target":          {"get http://$WEB/echo", "GET http://"},
	"an odd method":               {`probe raw $WEB:80 "m-Search_2 /echo HTTP/1.0\r\nhost: $WEB\r\n\r\n" shut`, "m-Search_2"},
	"request chunks and trailers": {`get /echo 'Transfer-Encoding: chunked\r\n' '2;a=b\r\nhi\r\n' '0\r\nX-Sum: 42\r\n\r\n'`, `2;a=b\r\nhi`},
	"an upload is cut":            {`get /echo 'Content-Length: 50\r\n' hello`, `\r\nhello"`},
	"pipelining":                  {`get /echo '' "HEAD /2 HTTP/1.1\r\nHost: $WEB\r\n\r\n"`, "HEAD /2"},
	"100 Continue":                {`get /continue 'Expect: 100-continue\r\nContent-Length: 3\r\n' 'until=Continue\r\n\r\n' 'hi\n'`, `OK\r\n\r\nhi`},
	"no 100 Continue":             {`get /too-large 'Expect: 100-continue\r\nContent-Length: 3\r\n' 'until=\r\n\r\n'`, "413"},
	"an upgrade":                  {`get /upgrade 'Connection: Upgrade\r\nUpgrade: tcp\r\n' 'until=ready\n' '\x00 any bytes'`, "any bytes"},
	"a client that waits":         {`probe raw $WEB:80 sleep=12s "GET / HTTP/1.1\r\nHost: $WEB\r\n\r\n"`, "hello"},
	"a closed port":               {"curl -s http://$WEB:81", "exit 7"},
	"a closed port, with TLS":     {"curl -s https://$WEB:81", "exit 7"},
	"a closed port, unnamed":      {"probe raw $WEB:71", "connect: connection refused"},
	"a closed port, by address":   {"probe raw $DIRECT:81", "connect: connection refused"},
	"an unreachable server":       {"probe raw $WEB:82", "connect: no route to host"},
	"a black hole":                {"curl -s --connect-timeout 12 http://$WEB:83", "exit 28"},
	"a server that hangs up":      {"probe raw $WEB:84", `"", then the end`},
	"a dead first address":        {"curl -s -w ' %{remote_ip}' http://spare.$ZONE", "hello 198.51.100."},
	"a reset, unnamed":            {`probe raw $WEB:70 'GET /reset x\r\n\r\n'`, `hello", then a reset`},
	"a half-close, unnamed":       {`probe raw $WEB:70 'GET /echo x\r\n\r\nmore' shut`, `more", then the end`},
	"TLS":                         {"curl -s https://$WEB", "hello from"},
	"a narrow link":               {`probe raw $DIRECT:80 'GET /segment x\r\n\r\n' 2>&1; probe raw $DIRECT:80 'GET /large x\r\n\r\n'`, "fits: true"},
	"the hosts file":              {"curl -s http://file.$ZONE", "hello"},
	"a search domain":             {"curl -s http://short", "hello"},
	"an alias":                    {"curl -s http://alias.$ZONE; probe dns udp alias.$ZONE CNAME", "helloCNAME"},
	"SRV and TXT":                 {"probe dns udp _mongodb._tcp.$WEB SRV; probe dns udp $WEB TXT; probe dns udp $WEB MX", "27017"},
	"a truncated answer":          {"probe dns udp large.$ZONE TXT; probe dns tcp large.$ZONE TXT | wc -l", "\n8\n"},
	"many addresses":              {"getent ahostsv4 many.$ZONE | grep STREAM | cut -d' ' -f1 | sort -u | wc -l", "100\n"},
	"no such name":                {"probe dns udp missing.$ZONE A; curl -s http://missing.$ZONE", "NXDOMAIN\nexit 6"},
	"no such record":              {"probe dns tcp large.$ZONE A", "NOERROR"},
	"a failing resolver":          {"probe dns udp loop.$ZONE A", "SERVFAIL"},
}

// patientCase takes over a minute, so the test's other parts run meanwhile.
var patientCase = [2]string{"get /patience", `hello again", then the end`}

// awkwardWorld is a host with a narrow link, a search domain and a hosts file.
type awkwardWorld struct {
	host        *lab.Host
	zone        string
	web, direct *lab.Server
}

func newAwkwardWorld(t *testing.T) awkwardWorld {
	t.Helper()
	w := awkwardWorld{host: newHost(t, lab.Clients), zone: lab.UniqueName("zone"), direct: lab.NewServer(t)}
	w.web = lab.NewServer(t, lab.UniqueName("web"), "short."+w.zone)
	for _, s := range []*lab.Server{w.web, w.direct} {
		s.TCP(t, 7, nil)
		s.TCP(t, 70, awkwardServer)
		s.TCP(t, 80, awkwardServer)
		s.TCP(t, 84, func(net.Conn) {})
		s.HTTPS(t, 443, nil)
		s.UDP(t, 7)
	}
	const rules = "table inet awkward { chain in { type filter hook input priority 0; " +
		"ip daddr %s tcp dport 82 reject with icmpx host-unreachable; ip6 daddr %s tcp dport 82 reject with icmpx host-unreachable; " +
		"ip daddr %[1]s tcp dport 83 drop; ip6 daddr %[2]s tcp dport 83 drop; }; }"
	if out, err := exec.Command("nft", fmt.Sprintf(rules, w.web.Address, w.web.Address6)).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	t.Cleanup(func() { _ = exec.Command("nft", "delete table inet awkward").Run() })
	dns := lab.DNS(t)
	dns.Set(t, "spare."+w.zone, lab.NewServer(t).Address, w.web.Address)
	records := []string{
		"alias.$ZONE. 60 CNAME $WEB.", "loop.$ZONE. 60 CNAME loop.$ZONE.",
		"_mongodb._tcp.$WEB. 60 SRV 0 0 27017 db.$ZONE.", `$WEB. 60 TXT "authSource=admin"`, "$WEB. 60 MX 10 mail.$ZONE.",
	}
	for i := range 100 {
		if records = append(records, fmt.Sprintf("many.$ZONE. 60 A 203.0.113.%d", 100+i)); i < 8 {
			records = append(records, "large.$ZONE. 60 TXT "+strings.Repeat(strconv.Itoa(i), 250))
		}
	}
	for _, record := range records {
		dns.Add(t, fill(record, "ZONE", w.zone, "WEB", w.web.Name))
	}
	w.host.Run(t, fmt.Sprintf("ip link set eth0 mtu %d; echo search %s >>/etc/resolv.conf; echo %s file.%[2]s >>/etc/hosts", narrowMTU, w.zone, w.web.Address))
	policy := harness.Policy(fill(`allow = [
    { domains = ["$WEB", "*.$ZONE"], ports = ["80-84", 443] },
    { domains = ["$WEB"], ports = [7, 70, 71], address_only = true },
    { cidrs = ["$DIRECT4", "$DIRECT6"], protocol = "all" },
  ]`, "WEB", w.web.Name, "ZONE", w.zone, "DIRECT4", w.direct.Address, "DIRECT6", w.direct.Address6))
	harness.New(t, harness.Provider(t), harness.Pool([]*lab.Host{w.host}), sandboxes(t, "warm_per_host = 1"), policy).Apply(t)
	return w
}

// compare starts a script on the host and in a sandbox. The result waits for both.
func (w awkwardWorld) compare(t *testing.T, b box, name string, c [2]string) (wait func()) {
	script := fmt.Sprintf(`PATH=/usr/local/bin:/usr/bin:/bin WEB=%s ZONE=%s DIRECT=%s
get() { target=$1 headers=$2; shift; [ $# = 0 ] || shift; probe raw $WEB:80 "GET $target HTTP/1.1\r\nHost: $WEB\r\n$headers\r\n" "$@" shut; }
%s; echo exit $?`, w.web.Name, w.zone, w.direct.Address, c[0])
	var running sync.WaitGroup
	var got [2][]byte
	for i, place := range []box{{host: w.host}, b} {
		running.Go(func() { got[i], _ = place.command("/bin/sh", "-c", script).CombinedOutput() })
	}
	return func() {
		if running.Wait(); !strings.Contains(string(got[0]), c[1]) {
			t.Errorf("%s: the host did not get %q:\n%s", name, c[1], got[0])
		} else if string(got[0]) != string(got[1]) {
			t.Errorf("%s:\nthe host got    %s\nthe sandbox got %s", name, got[0], got[1])
		}
	}
}

// TestSameAsOnTheHost runs the same clients against the same awkward servers
// and names, from the host and from a sandbox.
func TestSameAsOnTheHost(t *testing.T) {
	t.Parallel()
	w := newAwkwardWorld(t)
	b := newSandbox(t, w.host)
	awaitPatient := w.compare(t, b, "a slow answer after a half-close", patientCase)
	var running sync.WaitGroup
	turns := make(chan struct{}, 4)
	for name, c := range clientCases {
		running.Go(func() {
			turns <- struct{}{}
			w.compare(t, b, name, c)()
			<-turns
		})
	}
	running.Wait()
	t.Run("unfinished headers", func(t *testing.T) { w.unfinishedHeaders(t, b) })
	awaitPatient() // the next test restarts the service
	t.Run("a sandbox's own rules", w.ownRules)
}

func (w awkwardWorld) unfinishedHeaders(t *testing.T, neighbour box) {
	b := newNamespace(t, w.host, "test")
	b.reaches(t, "dns", "udp", w.web.Name, "A")
	if held, _ := strconv.Atoi(start(t, b.command(probe, "stall", at(w.web.Address, 80), "1024")).await(t, "")); held < 900 {
		t.Errorf("only %d connections were made", held)
	}
	neighbour.reaches(t, "http", at(w.web.Name, 80), w.web.Name)
	// The headers come to 120 MiB.
	used := w.host.Run(t, "awk '/RssAnon/ { print $2 }' /proc/$(systemctl show -P MainPID sandfleet-egress)/status")
	if kib, _ := strconv.Atoi(used); kib == 0 || kib > 80<<10 {
		t.Errorf("the service holds %s KiB", used)
	}
	t.Logf("the service holds %s KiB", used)
}
