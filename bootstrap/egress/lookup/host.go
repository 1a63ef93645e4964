//go:build linux

package lookup

import (
	"bytes"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/miekg/dns"
)

// watchedFile holds what was parsed from a file, until the file changes. DHCP
// clients and VPNs rewrite the resolver's files at any time.
type watchedFile[T any] struct {
	mu     sync.Mutex
	info   os.FileInfo
	parsed T
}

func (w *watchedFile[T]) get(path string, parse func([]byte) T) T {
	info, err := os.Stat(path)
	if err != nil {
		return parse(nil)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.info == nil || !os.SameFile(info, w.info) || info.Size() != w.info.Size() || !info.ModTime().Equal(w.info.ModTime()) {
		data, _ := os.ReadFile(path) // as for the C library, an unreadable file is an empty one
		w.info, w.parsed = info, parse(data)
	}
	return w.parsed
}

func parseHosts(data []byte) map[string][]netip.Addr {
	hosts := map[string][]netip.Addr{}
	for line := range strings.Lines(strings.ToLower(string(data))) {
		line, _, _ = strings.Cut(line, "#")
		fields := strings.Fields(line)
		if len(fields) < 2 {
			continue
		}
		addr, err := netip.ParseAddr(fields[0])
		if err != nil || addr.Zone() != "" {
			continue
		}
		for _, name := range fields[1:] {
			if name = strings.TrimSuffix(name, "."); !slices.Contains(hosts[name], addr.Unmap()) {
				hosts[name] = append(hosts[name], addr.Unmap())
			}
		}
	}
	return hosts
}

func (c *Client) resolvConf() *dns.ClientConfig {
	return c.config.get(c.Etc+"/resolv.conf", func(data []byte) *dns.ClientConfig {
		config, err := dns.ClientConfigFromReader(bytes.NewReader(data))
		if err != nil {
			config = &dns.ClientConfig{Ndots: 1}
		}
		if len(config.Servers) == 0 {
			config.Servers = []string{"127.0.0.1"} // as the C library does
		}
		// systemd-resolved writes "search ." for no search domains.
		config.Search = slices.DeleteFunc(config.Search, func(domain string) bool { return domain == "." })
		return config
	})
}

// Candidates lists what a name stands for on the host, in the order in which
// the host would try them: the name itself, and the name in each search domain.
func (c *Client) Candidates(name string) []string {
	names := c.resolvConf().NameList(name)
	for i, candidate := range names {
		names[i] = strings.ToLower(strings.TrimSuffix(candidate, "."))
	}
	if c.fromHosts(name) != nil {
		return append([]string{name}, names...)
	}
	return names
}

func (c *Client) fromHosts(name string) []netip.Addr {
	return c.hosts.get(c.Etc+"/hosts", parseHosts)[name]
}
