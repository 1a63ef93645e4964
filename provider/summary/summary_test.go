package summary

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"
)

func resource(kind, name, action, before, after, more string) string {
	return fmt.Sprintf(`{"address": "sandfleet_%[1]s.%[2]s", "mode": "managed", "type": "sandfleet_%[1]s",
		"change": {"actions": [%[3]q], "before": %[4]s, "after": %[5]s %[6]s}}`, kind, name, action, before, after, more)
}

func plan(resources ...string) string {
	return `{"format_version": "1.2", "planned_values": {}, "resource_changes": [` + strings.Join(resources, ",") + `]}`
}

func summarise(t *testing.T, plan string) string {
	t.Helper()
	var text strings.Builder
	if err := Write(t.Context(), &text, strings.NewReader(plan)); err != nil {
		return err.Error()
	}
	return text.String()
}

func TestSummary(t *testing.T) {
	const inPool, touchesA = `"pool": {"name": "p"}, "status": {"a": {}}`, `, "after_unknown": {"status": {"a": true}}`
	policy := func(domain string) string {
		return `{"name": "web", "allow": [{"domains": ["` + domain + `"], "domain": null}], ` + inPool + `}`
	}
	input := plan(
		resource("host_pool", "p", "update",
			`{"name": "p", "hosts": {"a": {"address": "1"}, "`+"<b>`"+`": {"address": "2"}}, "status": {"a": {}, "`+"<b>`"+`": {}}}`,
			`{"name": "p", "hosts": {"a": {"address": "1"}}, "status": {"a": {}}}`, ""),
		resource("egress_policy", "web", "update", policy("old.example.com"), policy("new.example.com"), touchesA),
		resource("egress_policy", "secret", "create", "null", policy("secret.example.com"), `, "after_sensitive": {"allow": [{"domains": [true]}]}`),
		resource("egress_policy", "late", "create", "null", policy("x"), `, "after_unknown": {"status": true, "allow": [{"domains": [true]}]}`),
		resource("sandbox_profile", "shell", "update", `{"egress_policy": null, "allow_root": false, `+inPool+`}`,
			`{"egress_policy": "policy/web@1", "allow_root": true, `+inPool+`}`, touchesA),
		resource("sandbox_profile", "follows", "update", `{"egress_policy": "policy/web@0"}`, `{"egress_policy": "policy/web@1"}`, ""),
		resource("tenant", "search", "update", `{"profiles": ["profile/a@0", "profile/b@0"]}`, `{"profiles": ["profile/b@1", "profile/c@0"]}`, ""),
		resource("api", "this", "update", `{"status": {"a": {}}}`, `{"status": {}, "pool": {"name": "p", "hosts": {"a": {}}}}`, ""),
		resource("rootfs_image", "same", "no-op", "{}", "{}", ""))
	want := strings.ReplaceAll(`## What this plan does to the fleet

### Newly allowed

- 'sandfleet_egress_policy.web': 'new.example.com: tcp 443'
- 'sandfleet_egress_policy.secret': **sensitive destinations**
- 'sandfleet_egress_policy.late': **something that cannot be told yet**: 'its rules are known only after apply'
- 'sandfleet_sandbox_profile.shell': 'allow_root' gains 'true'
- 'sandfleet_sandbox_profile.shell': 'egress_policy' becomes 'web', with all that this policy allows
- 'sandfleet_tenant.search': 'profiles' gains 'c'

### Hosts touched

- '' <b>' '' of 'p': 'sandfleet_host_pool.p' (removed)
- 'a' of 'p': 'sandfleet_egress_policy.web', 'sandfleet_sandbox_profile.shell', 'sandfleet_api.this' (removed)
- the selected hosts of 'p': 'sandfleet_egress_policy.late'

### Interrupts running work

- 'sandfleet_host_pool.p': host '' <b>' '' leaves. Its sandboxes are killed after 'rollout.drain_timeout'
- 'sandfleet_egress_policy.web': no longer allows 'old.example.com: tcp 443', in running sandboxes too
- 'sandfleet_tenant.search': 'profiles' loses 'a', on every host at once
- 'sandfleet_api.this': leaves host 'a', where its clients are disconnected
`, "'", "`")
	fromPowerShell, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(input + "\r\n")
	for _, input := range []string{input, fromPowerShell} {
		if diff := cmp.Diff(want, summarise(t, input)); diff != "" {
			t.Errorf("(-want +got):\n%s", diff)
		}
	}
}

func TestWhatIsNoPlanIsRefused(t *testing.T) {
	for input, want := range map[string]string{
		"":           "not a plan in JSON",
		"PK\x03\x04": "not a plan in JSON",
		`{"format_version": "1.0", "values": {}}`:                          "not a plan in JSON", // a state
		`{"format_version": "2.0", "planned_values": {}}`:                  "upgrade the provider",
		`{"format_version": "1.2", "planned_values": {}, "errored": true}`: "the plan failed",
		plan(): "\nNothing.\n",
	} {
		if got := summarise(t, input); !strings.Contains(got, want) {
			t.Errorf("%q: got %q, want %q", input, got, want)
		}
	}
}

func TestEachGainAndInterruptionIsListed(t *testing.T) {
	for want, change := range map[string]string{
		"`register.containerd.egress_policy` becomes `lax`": resource("gvisor_runtime", "this", "update",
			`{"register": {"containerd": {"egress_policy": "policy/strict@0"}}}`, `{"register": {"containerd": {"egress_policy": "policy/lax@0"}}}`, ""),
		"`register.containerd.ingress_cidrs` gains `0.0.0.0/0`": resource("gvisor_runtime", "this", "update", "{}", `{"register": {"containerd": {"ingress_cidrs": ["0.0.0.0/0"]}}}`, ""),
		"`allow_syscalls` gains `bpf`":                          resource("bubblewrap_runtime", "this", "update", "{}", `{"allow_syscalls": ["bpf"]}`, ""),
		"the host's own kernel":                                 resource("sandbox_profile", "shell", "update", `{"runtime": "gvisor/gvisor@0"}`, `{"runtime": "bubblewrap/bubblewrap@0"}`, ""),
		"profiles can run on":                                   resource("bubblewrap_runtime", "this", "create", "null", "{}", ""),
		"is renamed, so its callers lose":                       resource("tenant", "search", "update", `{"name": "old"}`, `{"name": "new"}`, ""),
		"`network.proxy` gains a sensitive value":               resource("host_pool", "p", "create", "null", `{"network": {"proxy": "http://proxy.example.com"}}`, `, "after_sensitive": {"network": true}`),
	} {
		if got := summarise(t, plan(change)); !strings.Contains(got, want) {
			t.Errorf("%q is missing from:\n%s", want, got)
		}
	}
}
