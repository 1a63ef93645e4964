//go:build linux

package lab

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// addNetwork records the network of the calling thread, through this machine's
// ip and nft.
func (s snapshot) addNetwork() error {
	for _, pattern := range []string{"ipv[46]/ip*", "ipv[46]/conf/all/*", "ipv[46]/conf/default/*", "ipv[46]/conf/eth0/*", "ipv4/ping_group_range", "core/somaxconn"} {
		paths, _ := filepath.Glob("/proc/sys/net/" + pattern)
		for _, path := range paths {
			if value, err := os.ReadFile(path); err == nil {
				s["sysctl "+strings.TrimPrefix(path, "/proc/sys/")] = strings.TrimSpace(string(value))
			}
		}
	}
	var errs []error
	for _, list := range []struct{ kind, command string }{
		{"link", "ip -brief address"},
		{"route", "ip -4 route show table all"},
		{"route", "ip -6 route show table all"},
		{"nftables", "nft --stateless list ruleset"},
	} {
		argv := strings.Fields(list.command)
		out, err := exec.Command(argv[0], argv[1:]...).Output()
		if err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", list.command, err))
		}
		for line := range strings.Lines(string(out)) {
			fields := strings.Fields(line)
			if list.kind == "link" && len(fields) > 1 {
				// The peer's index changes with every boot, and the state lags behind it.
				name, _, _ := strings.Cut(fields[0], "@")
				s["link "+name] = strings.Join(fields[2:], " ")
			} else if text := strings.Join(fields, " "); text != "" && text != "}" {
				s[list.kind+" "+strings.Replace(text, " linkdown", "", 1)] = ""
			}
		}
	}
	return errors.Join(errs...)
}
