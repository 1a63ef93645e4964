//go:build linux

// Package tunnel reaches names through a pool's network.proxy, with CONNECT.
//
// The proxy resolves those names, so the host needs no DNS for them. A sandbox
// still needs an address to connect to, and gets a placeholder.
package tunnel

import (
	"bufio"
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"hash/fnv"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
	"time"

	"golang.org/x/net/http/httpproxy"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

const maxReply = 16 << 10

// Placeholders is part of the range for benchmarks, which no real server uses.
// A policy judges a placeholder as a public address that no CIDR but /0 covers.
var Placeholders = netip.PrefixFrom(netip.AddrFrom4([4]byte{198, 18, 0, 0}), 16)

// Placeholder gives a name the same address every time, unless that is taken.
func Placeholder(name string, taken func(netip.Addr) bool) netip.Addr {
	hash := fnv.New32a()
	_, _ = hash.Write([]byte(name))
	for n := hash.Sum32(); ; n++ {
		raw := Placeholders.Addr().As4()
		raw[2], raw[3] = byte(n>>8), byte(n)
		if addr := netip.AddrFrom4(raw); !taken(addr) {
			return addr
		}
	}
}

// A Proxy is a company's HTTP proxy. A nil Proxy carries nothing.
type Proxy struct {
	url *url.URL
	// choose applies the exceptions.
	choose func(*url.URL) (*url.URL, error)
}

// New returns nil for a network without a proxy.
func New(network spec.Network) (*Proxy, error) {
	if network.Proxy == "" {
		return nil, nil
	}
	parsed, err := spec.ParseNetworkProxy(network.Proxy)
	if err != nil {
		return nil, fmt.Errorf("network.proxy: %w", err)
	}
	config := httpproxy.Config{HTTPSProxy: parsed.String(), NoProxy: strings.Join(network.NoProxy, ",")}
	return &Proxy{parsed, config.ProxyFunc()}, nil
}

// NeedsPassword reports whether the proxy's URL names a user.
func (p *Proxy) NeedsPassword() bool { return p != nil && p.url.User != nil }

// Carries reports whether connections to a name go through the proxy. Names
// that the proxy might take for itself, or for an address, never do: the host
// resolves them, so the protected ranges apply.
func (p *Proxy) Carries(name string) bool {
	dot := strings.LastIndexByte(name, '.')
	if last := name[dot+1:]; p == nil || dot < 0 || last == "localhost" || last == "localdomain" || strings.HasPrefix(last, "0x") {
		return false
	}
	chosen, _ := p.choose(&url.URL{Scheme: "https", Host: name})
	return chosen != nil
}

// A Refusal is the proxy's answer when it opens no tunnel.
type Refusal struct{ Status int }

func (r Refusal) Error() string {
	return fmt.Sprintf("network.proxy answered %d %s", r.Status, http.StatusText(r.Status))
}

// Dial opens a tunnel. No byte from the server has been read from the result.
func (p *Proxy) Dial(ctx context.Context, dialer *net.Dialer, password, name string, port uint16) (*net.TCPConn, error) {
	conn, err := dialer.DialContext(ctx, "tcp", p.url.Host)
	if err != nil {
		return nil, fmt.Errorf("reach network.proxy: %w", err)
	}
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	err = p.connect(conn, password, net.JoinHostPort(name, strconv.Itoa(int(port))))
	tcp, _ := conn.(*net.TCPConn)
	if !stop() {
		err = fmt.Errorf("wait for network.proxy: %w", ctx.Err())
	}
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	return tcp, nil
}

func (p *Proxy) connect(conn net.Conn, password, target string) error {
	request := &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: target}, Host: target, Header: http.Header{"User-Agent": {"sandfleet"}}}
	if p.NeedsPassword() {
		request.Header.Set("Proxy-Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(p.url.User.Username()+":"+password)))
	}
	if err := request.Write(conn); err != nil {
		return fmt.Errorf("write to network.proxy: %w", err)
	}
	// One byte at a time, because a server that speaks first is right behind the reply.
	var head []byte
	for b := make([]byte, 1); !bytes.HasSuffix(head, []byte("\n\r\n")) && !bytes.HasSuffix(head, []byte("\n\n")) && len(head) < maxReply; head = append(head, b[0]) {
		if _, err := conn.Read(b); err != nil {
			return fmt.Errorf("read from network.proxy: %w", err)
		}
	}
	reply, err := http.ReadResponse(bufio.NewReader(bytes.NewReader(head)), request)
	if err != nil {
		return errors.New("network.proxy does not answer in HTTP")
	}
	_ = reply.Body.Close()
	if reply.StatusCode/100 != 2 {
		return Refusal{reply.StatusCode}
	}
	return nil
}

// Check fails if the proxy cannot be reached, or rejects the password. It asks
// for a name that cannot exist, so nothing behind the proxy is contacted.
func (p *Proxy) Check(ctx context.Context, password string) error {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", p.url.Host)
	if err != nil {
		return spec.Fail("reach network.proxy", err, "Check the pool's network.proxy, and that the host can connect to it.")
	}
	defer conn.Close()
	// A proxy asks for a password at once, but may take long to give up on the name.
	_ = conn.SetDeadline(time.Now().Add(2 * time.Second))
	err = p.connect(conn, password, "sandfleet.invalid:443")
	refusal, refused := errors.AsType[Refusal](err)
	if refusal.Status == http.StatusProxyAuthRequired {
		return spec.Fail("log in to network.proxy", err, "Put the user in the pool's network.proxy, and the password in the provider's proxy_password.")
	}
	if timeout, ok := errors.AsType[net.Error](err); err == nil || refused || ok && timeout.Timeout() {
		return nil
	}
	return spec.Fail("ask network.proxy for a tunnel", err, "Check that the pool's network.proxy is an HTTP proxy.")
}
