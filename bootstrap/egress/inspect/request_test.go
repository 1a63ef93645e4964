//go:build linux

package inspect

import (
	"bufio"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/policy"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
	"github.com/sandfleet/terraform-provider-sandfleet/test/policytest"
	_ "github.com/sandfleet/terraform-provider-sandfleet/test/seeded"
)

func TestVerdictsAreThePolicysOwn(t *testing.T) {
	r := newRig(t, nil)
	r.config.Credentials = map[string]Secret{}
	for _, credential := range policytest.Credentials {
		r.config.Credentials[credential] = Secret{Value: "value-of-" + credential}
	}
	clients := []*http.Client{r.client("box", false), r.client("box", true)}
	rapid.Check(t, func(t *rapid.T) {
		// The first rule keeps the name inspected, as the service would have checked.
		text := spec.EgressPolicy{Audit: rapid.IntRange(0, 7).Draw(t, "mode") == 7, Requests: append(policytest.RequestRules(t), rule("GET", "/c", ""))}
		eventually(r.t, "the last request ends", r.Idle)
		r.enforce(text)
		rules, client := policytest.Compile(t, text), rapid.SampledFrom(clients).Draw(t, "client")
		for _, sent := range rapid.SliceOfN(rapid.SampledFrom(policytest.Requests()), 4, 4).Draw(t, "sent") {
			verdict := rules.DecideRequest(flowTo(443), sent, policy.Site{})
			answer, arrived := send(client, request(sent.Method, sent.Path, nil)), r.take()
			got, want := answer[:3], "403"
			for _, a := range arrived {
				got += fmt.Sprint(" ", a.Method, a.RequestURI, strings.TrimPrefix(a.Header.Get("Authorization"), "Bearer value-of-"))
			}
			if verdict.Allowed {
				want = fmt.Sprint("200 ", sent.Method, must(policy.NormalPath(sent.Path)), verdict.Credential)
			}
			if got != want {
				t.Fatalf("%+v is %s: got %q, want %q: %s", sent, verdict, got, want, answer)
			}
		}
	})
}

func TestHostCannotSteerTheCredential(t *testing.T) {
	bothVersions(t, nil, func(t *testing.T, r *rig, client *http.Client) {
		other := rule("GET", "/**", "git")
		other.Domains = []string{"b.example.com"}
		r.allow(rule("GET", "/**", "git"), other)
		for _, host := range []string{"b.example.com", name + ":8443", "203.0.113.1"} {
			r.refuses(client, request("GET", "/team", nil, "Host", host), "host is not the server")
		}
		equal(t, "host", r.passes(client, request("GET", "/team", nil, "Host", "A.example.com.")).Host, name)
	})
	r := newRig(t, nil)
	for _, target := range []string{"https://b.example.com/team", "https://" + name + "/team", "x:https://b.example.com/team"} {
		equal(t, target, must(http.ReadResponse(bufio.NewReader(r.raw("GET "+target+" HTTP/1.1|Host: "+name+"||")), nil)).StatusCode, 403)
	}
	r.mu.Lock()
	r.serverName = "b.example.com"
	r.mu.Unlock()
	r.refuses(r.client("box", false), request("GET", "/team", nil), "certificate is valid for b.example.com")
}

func TestServerNeedsATrustedAuthority(t *testing.T) {
	r := newRig(t, nil)
	client := r.client("box", false)
	r.passes(client, request("GET", "/team", nil))
	r.config.CACertificates = ""
	r.allow(rule("GET", "/**", "git"))
	r.refuses(client, request("GET", "/team", nil), "add that to the pool's ca_certificates")
}

func TestBodiesLeaveUnchanged(t *testing.T) {
	const body = `{"output": "GIT_TOKEN=sandfleet-placeholder-git"}`
	bothVersions(t, func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, r.ContentLength, " ", string(must(io.ReadAll(r.Body))), r.Trailer.Get("Sum"))
	}, func(t *testing.T, _ *rig, client *http.Client) {
		equal(t, "with a length", send(client, request("POST", "/team", strings.NewReader(body), "Expect", "100-continue")), fmt.Sprint("200 ", len(body), " ", body))
		streamed := request("POST", "/team", io.MultiReader(strings.NewReader(body)))
		streamed.Trailer = http.Header{"Sum": {"7"}}
		equal(t, "streamed", send(client, streamed), "200 -1 "+body+"7")
	})
}

func TestWorkloadsOwnKeyIsReplaced(t *testing.T) {
	bothVersions(t, nil, func(t *testing.T, r *rig, client *http.Client) {
		user := "agent"
		for want, credential := range map[string]spec.Credential{
			"map[Authorization:[Bearer 12345678]]":            {},
			"map[Authorization:[Basic YWdlbnQ6MTIzNDU2Nzg=]]": {BasicUser: &user},
			"map[X-Team-Key:[k=12345678]]":                    {Header: "x-team-key", Prefix: "k="},
		} {
			r.config.Credentials = map[string]Secret{"git": {credential, "12345678"}}
			r.allow(rule("GET", "/**", "git"))
			field, _ := credential.Field("")
			got := r.passes(client, request("GET", "/", nil, "Authorization", "own", "X-Api-Key", "own", field, "own", strings.ReplaceAll(field, "-", "_"), "own", "User-Agent", "")).Header
			got.Del("Accept-Encoding")
			equal(t, "headers", fmt.Sprint(got), want)
		}
	})
	r := newRig(t, nil)
	got := r.passes(r.client("box", false), request("GET", "/team", nil, "Connection", "Authorization", "X-Forwarded-For", "192.0.2.1")).Header
	equal(t, "headers", got.Get("Authorization")+got.Get("X-Forwarded-For"), "Bearer "+token+"192.0.2.1")
}

func TestWhatIsSentIsWhatWasJudged(t *testing.T) {
	bothVersions(t, nil, func(t *testing.T, r *rig, client *http.Client) {
		for _, path := range []string{"/team/../x", "/team/%2e%2e/x", "/team//x", "/team/..;/x", "/team/..%2fx", "/team/%252e%252e/x", `/team/..\x`} {
			r.refuses(client, request("GET", path, nil), "ambiguous")
		}
		for sent, want := range map[string]string{"/team/@scope%2fname": "", "/team/x?a=%2e;b=../&c": "", "/team?": "", "/te%61m/x": "/team/x"} {
			if got := r.passes(client, request("GET", sent, nil)).RequestURI; got != want && (want != "" || got != sent) {
				t.Errorf("%s arrived as %s", sent, got)
			}
		}
	})
}

func TestMethodCannotBeOverridden(t *testing.T) {
	bothVersions(t, nil, func(_ *testing.T, r *rig, client *http.Client) {
		for _, header := range []string{"X-HTTP-Method-Override", "X_HTTP_Method_Override", "X-Method-Override", "X-Original-URL", "X-Forwarded-Host"} {
			r.refuses(client, request("POST", "/team", nil, header, "DELETE"), "act on another request")
		}
		r.refuses(client, request("POST", "/team?a=1&%5Fmethod=DELETE", nil), "_method")
		r.refuses(client, request("DELETE", "/team", nil), "no rule of requests")
		r.refuses(client, request("get", "/team", nil), "no rule can allow")
		r.passes(client, request("POST", "/team?payment_method=card", nil))
		r.allow(rule("*", "/**", "git"))
		r.refuses(client, request("TRACE", "/team", nil), "no rule can allow")
		r.passes(client, request("DELETE", "/team", nil))
	})
}

func TestOnlyWebSocketUpgrades(t *testing.T) {
	r := newRig(t, func(w http.ResponseWriter, r *http.Request) {
		if protocol := r.Header.Get("Upgrade"); protocol != "" {
			conn, buffered, _ := http.NewResponseController(w).Hijack()
			defer conn.Close()
			fmt.Fprintf(conn, "HTTP/1.1 101 %s\r\nConnection: Upgrade\r\nUpgrade: %s\r\nEcho: %[1]s%[3]s\r\n\r\n", token, protocol, r.Header.Get("Sec-WebSocket-Extensions"))
			line, _ := buffered.ReadString('\n')
			fmt.Fprint(conn, token, line)
		}
	})
	upgrade := "GET /team HTTP/1.1|Host: " + name + "|Connection: Upgrade|Sec-WebSocket-Extensions: permessage-deflate|Upgrade: "
	equal(t, "h2c", must(http.ReadResponse(bufio.NewReader(r.raw(upgrade+"h2c||")), nil)).StatusCode, 200)

	conn := r.raw(upgrade + "websocket||")
	reader := bufio.NewReader(conn)
	response := must(http.ReadResponse(reader, nil))
	equal(t, "answer", response.Status+" "+response.Header.Get("Echo"), "101 "+stars+" "+stars)
	must(io.WriteString(conn, " hello\n"))
	equal(t, "message", must(reader.ReadString('\n')), stars+" hello\n")
}

func TestRequestsCannotBeSmuggled(t *testing.T) {
	r := newRig(t, func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(io.Discard, r.Body) })
	start, hidden := " /team HTTP/1.1|Host: "+name+"|", "GET /stranger HTTP/1.1|Host: "+name+"||"
	for text, want := range map[string]string{
		"POST" + start + "Content-Length: 0|Content-Length: 50||" + hidden:                    "",
		"POST" + start + "Transfer-Encoding: identity, chunked||0||" + hidden:                 "",
		"POST" + start + "Content-Length: 99|Transfer-Encoding: chunked||0||" + hidden:        "POST/team false []",
		"GET" + start + "Content-Length: 2||xx" + hidden:                                      "GET/team true [2]",
		"GET" + start + "Connection: Upgrade, close|Upgrade: websocket|Content-Length: 2||xx": "GET/team true [2]",
	} {
		_, _ = io.Copy(io.Discard, r.raw(text)) // a refusal closes the connection
		got := ""
		for _, arrived := range r.take() {
			got += fmt.Sprintf("%s%s %t %v", arrived.Method, arrived.RequestURI, arrived.Close, arrived.Header["Content-Length"])
		}
		equal(t, text, got, want)
	}
}

func TestCredentialsNeverGoOverPlainHTTP(t *testing.T) {
	r := newRig(t, nil, true)
	r.allow(rule("GET", "/team/**", "git"), rule("GET", "/public", ""))
	client := r.client("box", false)
	r.refuses(client, must(http.NewRequest(http.MethodGet, "http://"+name+"/team", nil)), "never sent over plain HTTP")
	equal(t, "header", r.passes(client, must(http.NewRequest(http.MethodGet, "http://"+name+"/public", nil))).Header.Get("Authorization"), "")
}

func TestAuthorityIsStrictAndConstrained(t *testing.T) {
	key := must(NewKey())
	authority := must(OpenAuthority(key))
	text := must(authority.Certificate([]string{name, "*.cdn.example.net"}))
	equal(t, "a second certificate", must(must(OpenAuthority(key)).Certificate([]string{name, "*.cdn.example.net"})), text)
	block, _ := pem.Decode([]byte(text))
	root, roots := must(x509.ParseCertificate(block.Bytes)), x509.NewCertPool()
	roots.AddCert(root)
	for server, trusted := range map[string]bool{name: true, "x.y.cdn.example.net": true, "bank.example.com": false, "example.net": false} {
		leaf := must(authority.serverCertificate(server)).Leaf
		_, err := leaf.Verify(x509.VerifyOptions{DNSName: server, Roots: roots, CurrentTime: time.Now().Add(-12 * time.Hour)})
		equal(t, server+" is trusted by a clock that is behind", err == nil, trusted)
		equal(t, "key identifiers", len(leaf.SubjectKeyId) > 0 && len(root.SubjectKeyId) > 0 && string(leaf.AuthorityKeyId) == string(root.SubjectKeyId), true)
	}

	r := newRig(t, nil)
	err := tls.Client(r.connect(t.Context(), "box", 443), &tls.Config{ServerName: "bank.example.com", InsecureSkipVerify: true}).Handshake()
	equal(t, "a certificate for another name is refused", err != nil, true)
}
