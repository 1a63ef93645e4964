//go:build linux

package e2b

import (
	"net/http"
	"net/url"
	"slices"
	"strings"
)

// A browser cannot send the traffic token in a header. A link carries it once, and
// a cookie for that one host name keeps it. All previews are under one domain, which
// browsers treat as one site, so this file also isolates previews from each other.
const (
	linkParameter = "sandfleet_token"
	// linkCookie has the prefix that keeps another host name from setting it.
	linkCookie = "__Host-sandfleet_token"
)

func (c *call) fromLink() bool {
	return c.named && c.r.Method == http.MethodGet && c.r.Header.Get("Upgrade") == "" && c.r.URL.Query().Get(linkParameter) != ""
}

// browserToken returns the token of a link or of the cookie. The cookie counts only
// for the preview's own requests, and for navigation to the preview: another page must
// not be able to read from the preview, or act on it, with the visitor's cookie.
func (c *call) browserToken() string {
	if !c.named {
		return ""
	}
	if token := c.r.URL.Query().Get(linkParameter); token != "" {
		return token
	}
	cookie, err := c.r.Cookie(linkCookie)
	if err != nil {
		return ""
	}
	origin, site := c.r.Header.Get("Origin"), c.r.Header.Get("Sec-Fetch-Site")
	own := (origin == "" || strings.EqualFold(origin, "https://"+c.r.Host)) && (site == "" || site == "same-origin" || site == "none")
	if own || c.r.Method == http.MethodGet && c.r.Header.Get("Sec-Fetch-Mode") == "navigate" {
		return cookie.Value
	}
	return ""
}

// keepLink moves the token from the URL, where the workload's scripts could read it,
// into the cookie. A partitioned cookie also works in another site's frame.
func (c *call) keepLink() {
	http.SetCookie(c.w, &http.Cookie{Name: linkCookie, Value: c.r.URL.Query().Get(linkParameter), Path: "/",
		Secure: true, HttpOnly: true, SameSite: http.SameSiteNoneMode, Partitioned: true})
	target := *c.r.URL
	target.Scheme, target.Host, target.RawQuery = "https", c.r.Host, withoutLinkToken(target.RawQuery)
	c.w.Header().Set("Location", target.String())
	c.w.Header().Set("Cache-Control", "no-store")
	c.w.WriteHeader(http.StatusSeeOther)
}

// withoutLinkToken leaves the rest of a query exactly as it was.
func withoutLinkToken(query string) string {
	return strings.Join(slices.DeleteFunc(strings.Split(query, "&"), func(pair string) bool {
		name, _, _ := strings.Cut(pair, "=")
		name, _ = url.QueryUnescape(name)
		return name == linkParameter
	}), "&")
}

func dropLinkCookie(header http.Header) {
	cookies := slices.DeleteFunc(strings.Split(strings.Join(header.Values("Cookie"), "; "), ";"), isLinkCookie)
	header.Del("Cookie")
	if rest := strings.TrimSpace(strings.Join(cookies, ";")); rest != "" {
		header.Set("Cookie", rest)
	}
}

func isLinkCookie(text string) bool { return strings.HasPrefix(strings.TrimSpace(text), linkCookie) }

// confine removes the response headers and cookie attributes with which a workload
// could affect more than its own host name.
func confine(header http.Header) {
	cookies := slices.DeleteFunc(header.Values("Set-Cookie"), isLinkCookie)
	for _, name := range []string{"Set-Cookie", "Clear-Site-Data", "Alt-Svc", "Strict-Transport-Security"} {
		header.Del(name)
	}
	for _, cookie := range cookies {
		parts := strings.Split(cookie, ";")
		attributes := slices.DeleteFunc(parts[1:], func(attribute string) bool {
			name, _, _ := strings.Cut(attribute, "=")
			return strings.EqualFold(strings.TrimSpace(name), "domain")
		})
		header.Add("Set-Cookie", strings.Join(parts[:1+len(attributes)], ";"))
	}
	// Without this, two pages could join their origins through document.domain.
	header.Set("Origin-Agent-Cluster", "?1")
}
