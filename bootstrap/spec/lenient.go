package spec

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// lenientFields lists, by kind, every field that an agent without Report.Strict
// knows. Such an agent drops any other field and reports success, so the provider
// refuses on its behalf. "*" stands for any key of a map. The list never changes.
var lenientFields = map[Kind]string{
	KindGVisor: `release.*.url release.*.digest shim.*.url shim.*.digest platform register.*.name register.*.policy`,
	KindFirecracker: `release.*.url release.*.digest kernel.*.url kernel.*.digest initrd.*.url initrd.*.digest
		kernel_args boot_timeout_ns`,
	KindImage: `manifests.*.config.format manifests.*.config.entrypoint manifests.*.config.cmd manifests.*.config.env
		manifests.*.config.user manifests.*.config.working_dir manifests.*.layers.digest manifests.*.layers.size
		manifests.*.layers.diff_id archives.*.url archives.*.digest registry.name registry.plain_http
		files.path files.digest files.mode files.uid files.gid size_mib max_mib max_entries builder expected.*`,
	KindPolicy: `audit network.subnet network.dns_servers allow.domains allow.cidrs allow.ports allow.protocol
		allow.address_only deny.domains deny.cidrs deny.ports deny.protocol deny.address_only`,
	KindProfile: `runtime.kind runtime.name runtime.hash image.kind image.name image.hash policy.kind policy.name policy.hash
		limits.millicpus limits.memory_mib limits.disk_mib limits.pids limits.max_lifetime_ns
		env.* user mounts.source mounts.target warm evidence`,
}

// CheckUnderstood fails if the agent that made the report would silently drop a
// part of a spec. What the agent does understand, such as a tightened policy,
// still reaches a host whose upgrade has failed.
func (r *Report) CheckUnderstood(ref Ref, value any) error {
	if r.Strict {
		return nil
	}
	var tree any
	data, err := json.Marshal(value)
	if err == nil {
		err = json.Unmarshal(data, &tree)
	}
	if err != nil {
		return err
	}
	fields, known := lenientFields[ref.Kind]
	if !known {
		return NotUnderstood(ref, "this kind of resource")
	}
	if field := unknownField(tree, strings.Fields(fields)); field != "" {
		return NotUnderstood(ref, fmt.Sprintf("the setting %q", field))
	}
	return nil
}

// unknownField returns the path of the first field of a JSON value that is not
// among the paths, or "".
func unknownField(value any, paths []string) string {
	switch value := value.(type) {
	case []any:
		for _, element := range value {
			if field := unknownField(element, paths); field != "" {
				return field
			}
		}
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(value)) {
			var beneath []string
			for _, path := range paths {
				if first, rest, _ := strings.Cut(path, "."); first == key || first == "*" {
					beneath = append(beneath, rest)
				}
			}
			if beneath == nil {
				return key
			}
			if field := unknownField(value[key], beneath); field != "" {
				return key + "." + field
			}
		}
	}
	return ""
}

// NotUnderstood is the refusal of a spec that a host's agent is too old for.
func NotUnderstood(ref Ref, what string) *Failure {
	return Fail("read "+ref.Label(), fmt.Errorf("the host's agent is older than the provider, and does not know %s", what),
		"See the pool's status for why the agent was not upgraded, then apply again.").With(Waiting)
}
