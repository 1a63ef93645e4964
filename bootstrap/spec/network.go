package spec

import (
	"errors"
	"fmt"
	"net"
	"net/url"
	"strconv"
	"strings"
)

// AnyAddress in NetworkRules.Deny closes everything that Allow does not list:
// both address families, and all names.
const AnyAddress = "0.0.0.0/0"

// NetworkRules narrow one sandbox's egress policy: traffic must pass both. An
// entry is an address, a CIDR, a domain or "*.domain". The most specific entry
// that matches decides, a domain before an address, and Allow wins a tie. With
// no Deny, only what Allow lists is left open.
type NetworkRules struct {
	Allow []string `json:"allow,omitempty"`
	Deny  []string `json:"deny,omitempty"`
}

// IsZero reports whether the rules leave the policy as it is.
func (r NetworkRules) IsZero() bool { return len(r.Allow) == 0 && len(r.Deny) == 0 }

// ProxySecrets is the egress policy subject's Secrets.
type ProxySecrets struct {
	Password string `json:"password"`
}

// ParseNetworkProxy reads Network.Proxy. Its errors never quote the text, which
// may hold a password.
func ParseNetworkProxy(text string) (*url.URL, error) {
	const example = `, such as "http://proxy.example.com:3128" or "http://USER@proxy.example.com:3128"`
	proxy, err := url.Parse(strings.TrimSpace(text))
	if err != nil || proxy.Hostname() == "" {
		return nil, errors.New("this is not a proxy's URL: write one" + example)
	}
	if _, has := proxy.User.Password(); has {
		return nil, errors.New("the URL holds a password, which would be stored in the state: keep only the user here, and set proxy_password in the provider block")
	}
	if proxy.Scheme != "http" || strings.Trim(proxy.Path, "/") != "" || proxy.RawQuery != "" || proxy.Fragment != "" {
		return nil, errors.New("only a proxy that takes CONNECT over plain HTTP is supported: write a URL with no path" + example)
	}
	if port, err := strconv.ParseUint(proxy.Port(), 10, 16); err != nil || port == 0 {
		return nil, errors.New("the URL needs the proxy's port, from 1 to 65535" + example)
	}
	return &url.URL{Scheme: "http", User: proxy.User, Host: strings.ToLower(proxy.Host)}, nil
}

// ParseNoProxy reads one of Network.NoProxy, as the variable NO_PROXY spells it.
func ParseNoProxy(text string) (string, error) {
	text = strings.ToLower(strings.TrimSuffix(strings.TrimSpace(text), "."))
	name := strings.TrimPrefix(strings.TrimPrefix(text, "*"), ".")
	outsideName := func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < '0' || r > '9') && !strings.ContainsRune("-_.", r)
	}
	switch address, _, _ := strings.Cut(text, "/"); {
	case net.ParseIP(address) != nil:
		return "", fmt.Errorf("%q is an address: list only names, since what a CIDR rule allows never uses the proxy", text)
	case name == "" || len(name) > 253 || strings.ContainsFunc(name, outsideName) || text == "*"+name:
		return "", fmt.Errorf(`%q is not a domain: give each its own element, as in ["corp.example.com", "*.example.net"]`, text)
	}
	return text, nil
}
