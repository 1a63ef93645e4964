//go:build linux

package e2b

import (
	"context"
	"net"
	"net/http"
	"net/http/httputil"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/api/cluster"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/api/guard"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/guest/wire"
)

// proxyPort passes a request to a server in the sandbox. Each request gets a
// connection of its own, so the daemon checks the token of each.
func proxyPort(c *call) error {
	if c.fromLink() {
		c.keepLink()
		return nil
	}
	if c.r.Header.Get("Service-Worker") != "" && c.browserToken() != "" {
		// A service worker would see the next link that is opened, and its token.
		return failf(http.StatusForbidden, "a preview that needs a token cannot install a service worker")
	}
	conn, err := c.guest().Dial(c.ctx, c.port)
	if wire.CodeOf(err) == wire.PortClosed {
		return failf(http.StatusBadGateway, "the sandbox is running, but the port is not open: nothing listens on %d", c.port)
	} else if err != nil {
		return err
	}
	defer conn.Close()
	proxy := cluster.NewProxy(&http.Transport{
		DialContext:       func(context.Context, string, string) (net.Conn, error) { return conn, nil },
		DisableKeepAlives: true, DisableCompression: true, MaxResponseHeaderBytes: guard.MaxHeaderBytes,
	}, cluster.LargeBuffers)
	proxy.Rewrite = c.toWorkload
	proxy.ModifyResponse = func(response *http.Response) error {
		confine(response.Header)
		return nil
	}
	proxy.ErrorHandler = func(http.ResponseWriter, *http.Request, error) {
		err = &failure{http.StatusBadGateway, "the server in the sandbox gave no valid HTTP answer"}
	}
	c.r.Body = c.body()
	defer c.r.Body.Close()
	proxy.ServeHTTP(c.w, c.r)
	return err
}

// tokenForm tells a sandbox's token from what a workload's own clients send in the same header.
var tokenForm = regexp.MustCompile(`^[a-z2-7]{52}$`)

// toWorkload rewrites a request for the sandbox's server, and removes sandfleet's own keys and tokens.
func (c *call) toWorkload(p *httputil.ProxyRequest) {
	p.Out.URL.Scheme, p.Out.URL.Host, p.Out.URL.RawQuery = "http", "sandbox", withoutLinkToken(p.In.URL.RawQuery)
	if mask := notesOf(c.sandbox).MaskHost; mask != "" {
		p.Out.Host = strings.ReplaceAll(mask, portPlaceholder, strconv.Itoa(int(c.port)))
	}
	header := p.Out.Header
	for _, name := range []string{trafficHeader, idHeader, portHeader} {
		header.Del(name)
	}
	if slices.ContainsFunc(header.Values(accessHeader), tokenForm.MatchString) {
		header.Del(accessHeader)
	}
	if strings.HasPrefix(header.Get(keyHeader), "e2b_") { // any other is for the workload's own API
		header.Del(keyHeader)
	}
	if strings.Contains(header.Get("Referer"), linkParameter) {
		header.Del("Referer")
	}
	dropLinkCookie(header)
	header.Set("X-Forwarded-Proto", "https")
	header.Set("X-Forwarded-Host", p.In.Host)
}
