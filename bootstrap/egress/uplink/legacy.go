//go:build linux

package uplink

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/gateway"
)

// legacyRule is one of our accept rules in iptables-legacy, which nftables
// cannot see. It is managed with the host's iptables-legacy program, which needs root.
type legacyRule struct{ program, direction string }

func legacyRules() []legacyRule {
	var rules []legacyRule
	for name, loaded := range map[string]string{"iptables": "ip_tables_names", "ip6tables": "ip6_tables_names"} {
		program, err := exec.LookPath(name + "-legacy")
		if err != nil {
			continue
		}
		tables, _ := os.ReadFile("/proc/thread-self/net/" + loaded)
		// At boot the table may be still to come, if legacy is the host's default.
		usual, _ := filepath.EvalSymlinks(filepath.Join(filepath.Dir(program), name))
		if slices.Contains(strings.Fields(string(tables)), "filter") || strings.Contains(usual, "legacy") {
			rules = append(rules, legacyRule{program, "-i"}, legacyRule{program, "-o"})
		}
	}
	return rules
}

func (r legacyRule) run(ctx context.Context, action string) error {
	out, err := exec.CommandContext(ctx, r.program, "-w", action, "FORWARD", r.direction, gateway.UplinkName, "-j", "ACCEPT").CombinedOutput()
	if err != nil {
		return fmt.Errorf("%s %s FORWARD: %w: %s", r.program, action, err, bytes.TrimSpace(out))
	}
	return nil
}

// LegacyDifferences says whether iptables-legacy is in use and lacks our accept rules.
func LegacyDifferences(ctx context.Context) []string {
	for _, rule := range legacyRules() {
		if rule.run(ctx, "-C") != nil {
			return []string{"the FORWARD chain of " + filepath.Base(rule.program) + " has no rules for the sandboxes' traffic"}
		}
	}
	return nil
}

// SetLegacyRules adds or removes our accept rules in iptables-legacy.
func SetLegacyRules(ctx context.Context, open bool) error {
	action := "-D"
	if open {
		action = "-I"
	}
	for _, rule := range legacyRules() {
		if present := rule.run(ctx, "-C") == nil; present != open {
			if err := rule.run(ctx, action); err != nil {
				return err
			}
		}
	}
	return nil
}
