package summary

import (
	"context"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
	"github.com/sandfleet/terraform-provider-sandfleet/resources"
)

// review collects the findings, each a line of Markdown.
type review struct {
	ctx                  context.Context
	allowed, interrupted []string
	touched              map[string][]string // what changes, by host
}

// grants lists, by resource, the arguments that give someone more than they had
// when they are set, turned on or added to.
var grants = map[string][]string{
	"host_pool":          {"access.group", "access.read_only_group", "trust_on_first_use", "network.proxy", "network.no_proxy"},
	"sandbox_profile":    {"allow_root", "user", "mounts"},
	"gvisor_runtime":     {"register.docker.unfiltered", "register.podman.unfiltered", "register.containerd.unfiltered", "register.containerd.ingress_cidrs"},
	"bubblewrap_runtime": {"allow_syscalls"},
	"tenant":             {"profiles", "group", "api_key_sha256", "public_ports"},
	"api":                {"domain", "port", "listen_address"},
}

// policyUsers lists, by resource, the arguments that take an egress policy's ref.
var policyUsers = map[string][]string{
	"sandbox_profile": {"egress_policy", "setup.egress_policy"},
	"gvisor_runtime":  {"register.docker.egress_policy", "register.podman.egress_policy", "register.containerd.egress_policy"},
}

// removals says what destroying a resource does to running work, where it does anything.
var removals = map[string]string{
	"host_pool":       "every sandbox on its hosts is killed",
	"egress_policy":   "its running sandboxes lose their network",
	"credential":      "requests that need it are refused",
	"tenant":          "its callers lose their sandboxes, and its paused sandboxes and snapshots are deleted",
	"sandbox_profile": "no more of its sandboxes start, and its paused ones and its snapshots are deleted",
	"api":             "its clients are disconnected",
}

func (r *review) add(c change) {
	r.addHosts(c)
	if effect, ok := removals[c.kind]; ok && c.destroys() {
		r.interrupt(c, "is destroyed, so "+effect)
	}
	if c.after == nil {
		return
	}
	for _, argument := range grants[c.kind] {
		if gained := additions(at(c.before, argument), at(c.after, argument)); len(gained) > 0 {
			r.allow(c, code(argument)+" gains "+c.show(argument, gained))
		}
	}
	for _, argument := range policyUsers[c.kind] {
		r.addPolicySwitch(c, argument)
	}
	r.addRuntimeSwitch(c)
	r.addDeselection(c)
	switch {
	case c.kind == "egress_policy":
		r.addPolicy(c)
	case c.kind == "bubblewrap_runtime" && c.before == nil:
		r.allow(c, "profiles can run on **the host's own kernel**")
	case c.before == nil || c.destroys():
	case c.kind == "host_pool":
		r.addPool(c)
	case c.kind == "tenant":
		r.addRename(c)
		for _, argument := range grants[c.kind] {
			if lost := additions(c.after[argument], c.before[argument]); len(lost) > 0 && !isUnknown(c.after[argument]) {
				r.interrupt(c, code(argument)+" loses "+c.show(argument, lost)+", on every host at once")
			}
		}
	case c.kind == "api" && !reflect.DeepEqual(c.before["ref"], c.after["ref"]):
		r.interrupt(c, "changes, so its clients may have to reconnect")
	}
}

func (r *review) allow(c change, what string) {
	r.allowed = append(r.allowed, code(c.address)+": "+what)
}

func (r *review) interrupt(c change, what string) {
	r.interrupted = append(r.interrupted, code(c.address)+": "+what)
}

// addHosts goes by the status, in which a plan marks each host that it will touch.
func (r *review) addHosts(c change) {
	pool := at(c.after, "pool.name")
	switch {
	case c.kind == "host_pool" && c.after != nil:
		pool = c.after["name"]
	case c.kind == "host_pool":
		pool = c.before["name"]
	case c.after == nil:
		pool = at(c.before, "pool.name")
	}
	touch := func(host, how string) {
		name := host + " of " + c.show("name", []any{pool})
		r.touched[name] = append(r.touched[name], code(c.address)+how)
	}
	status := c.after["status"]
	if isUnknown(status) {
		touch("the selected hosts", "")
		return
	}
	for _, host := range keys(status) {
		if isUnknown(asObject(status)[host]) {
			touch(code(host), "")
		}
	}
	for _, host := range keys(c.before["status"]) {
		if _, stays := asObject(status)[host]; !stays {
			touch(code(host), " (removed)")
		}
	}
}

// addDeselection reports the hosts that stay in the pool and lose a resource to its selector.
func (r *review) addDeselection(c change) {
	for _, host := range keys(c.before["status"]) {
		inPool, selected := asObject(at(c.after, "pool.hosts"))[host] != nil, asObject(c.after["status"])[host] != nil
		if effect, ok := removals[c.kind]; ok && inPool && !selected && !isUnknown(c.after["status"]) {
			r.interrupt(c, "leaves host "+code(host)+", where "+effect)
		}
	}
}

func (r *review) addPool(c change) {
	if isUnknown(c.after["hosts"]) {
		r.interrupt(c, "its hosts are known only after apply. Any that leaves has its sandboxes killed")
		return
	}
	for _, name := range keys(c.before["hosts"]) {
		address := at(asObject(c.before["hosts"])[name], "address")
		stays := slices.ContainsFunc(keys(c.after["hosts"]), func(other string) bool { return at(asObject(c.after["hosts"])[other], "address") == address })
		if _, listed := asObject(c.after["hosts"])[name]; listed && !stays {
			r.interrupt(c, "host "+code(name)+" may get another address. If that is another machine, the sandboxes on the old one are killed")
		} else if !stays {
			r.interrupt(c, "host "+code(name)+" leaves. Its sandboxes are killed after `rollout.drain_timeout`")
		}
	}
}

func (r *review) addPolicy(c change) {
	for _, gain := range r.gains(c, c.before, c.after) {
		r.allow(c, gain)
	}
	if c.before == nil || c.destroys() {
		return
	}
	for _, loss := range r.gains(c, c.after, c.before) {
		r.interrupt(c, "no longer allows "+loss+", in running sandboxes too")
	}
	r.addRename(c)
}

func (r *review) addRename(c change) {
	if c.before["name"] != c.after["name"] {
		r.interrupt(c, "is renamed, so "+removals[c.kind])
	}
}

// gains describes what the policy after allows and the policy before does not.
func (r *review) gains(c change, before, after object) []string {
	gains, err := resources.PolicyGains(r.ctx, before, after)
	switch {
	case err != nil:
		return []string{"**something that cannot be told yet**: " + code(err.Error())}
	case len(gains) > 0 && c.isSensitive("allow", "deny", "requests"):
		return []string{"**sensitive destinations**"}
	}
	for i, gain := range gains {
		gains[i] = code(gain)
	}
	return gains
}

// addPolicySwitch reports a resource that comes under another policy, whose own
// rules may not have changed at all.
func (r *review) addPolicySwitch(c change, argument string) {
	before, after := at(c.before, argument), at(c.after, argument)
	switch name := refOf(after).Name; {
	case after == nil || name != "" && name == refOf(before).Name:
	case isUnknown(after):
		r.allow(c, code(argument)+" is **known only after apply**")
	default:
		r.allow(c, code(argument)+" becomes "+c.show(argument, []any{name})+", with all that this policy allows")
	}
}

// addRuntimeSwitch reports a profile that comes to share the host's kernel.
func (r *review) addRuntimeSwitch(c change) {
	before, after := refOf(c.before["runtime"]).Kind.Runtime(), refOf(c.after["runtime"]).Kind.Runtime()
	if after.SharesKernel && !before.SharesKernel {
		r.allow(c, "its sandboxes run on **the host's own kernel**, under "+after.Title)
	}
}

// refOf is the zero Ref for anything but a ref.
func refOf(value any) spec.Ref {
	text, _ := value.(string)
	ref, _ := spec.ParseRef(text)
	return ref
}

// additions returns the parts of after that before lacks. A ref counts by its name.
func additions(before, after any) []any {
	parts := func(value any) []any {
		list, isList := value.([]any)
		if list = slices.Clone(list); !isList && value != nil && value != false {
			list = []any{value}
		}
		for i, part := range list {
			if name := refOf(part).Name; name != "" {
				list[i] = name
			}
		}
		return list
	}
	had := parts(before)
	return slices.DeleteFunc(parts(after), func(part any) bool {
		return slices.ContainsFunc(had, func(old any) bool { return reflect.DeepEqual(old, part) })
	})
}

// show prints values that come from an argument, unless that is sensitive.
func (c change) show(argument string, values []any) string {
	if c.isSensitive(argument) {
		return "a sensitive value"
	}
	shown := make([]string, len(values))
	for i, value := range values {
		switch encoded, err := json.Marshal(value); {
		case err != nil:
			shown[i] = "a value known only after apply"
		case encoded[0] == '"':
			shown[i] = code(fmt.Sprint(value))
		default:
			shown[i] = code(string(encoded))
		}
	}
	return strings.Join(shown, ", ")
}
