package misspelling

import (
	"fmt"
	"slices"
	"strings"
)

// synonyms lists, for a key, what people write in its place. Plurals, units and
// missing underscores need no entry. Leave out words that an object may carry
// for another purpose, such as a machine's "name" or "tags".
var synonyms = map[string][]string{
	"address_only":     {"addresses_only", "ip_only"},
	"allow":            {"allowed", "allowlist", "rules"},
	"allowed":          {"allow"},
	"architecture":     {"arch"},
	"batch_percent":    {"batch", "batch_size", "batch_percentage"},
	"ca_certificates":  {"ca_certs", "ca_cert"},
	"checksum":         {"sha256", "sha512", "digest"},
	"cidrs":            {"cidr_blocks", "ips", "ip", "addresses", "networks"},
	"cpus":             {"cores", "vcpus"},
	"cidrs_file":       {"cidr_file", "cidrs_files", "ips_file"},
	"credential":       {"secret", "token", "auth"},
	"domains_file":     {"domain_file", "domain_files", "hosts_file"},
	"denied":           {"deny", "blocked"},
	"deny":             {"denied", "denylist", "block", "blocked"},
	"dns_servers":      {"dns", "nameservers"},
	"domains":          {"hosts", "host", "hostnames", "names"},
	"drain":            {"drained"},
	"egress_policy":    {"policy", "egress"},
	"expect":           {"expected"},
	"group":            {"group_name"},
	"host_key":         {"ssh_host_key", "fingerprint"},
	"keep_paused":      {"keep", "keep_for"},
	"known_hosts_file": {"known_hosts"},
	"limits":           {"resources"},
	"max_failed_hosts": {"max_failed", "max_failures"},
	"max_lifetime":     {"lifetime", "timeout", "ttl"},
	"memory_mib":       {"mem", "ram"},
	"mode":             {"permissions"},
	"pause_after":      {"pause", "timeout"},
	"pids":             {"max_pids", "processes"},
	"private_key_file": {"private_key_path", "key_file", "identity_file"},
	"protocol":         {"proto"},
	"read_only_group":  {"readonly_group"},
	"ready_port":       {"port"},
	"run_as_user":      {"user", "uid"},
	"sandboxes":        {"sandbox", "max_sandboxes"},
	"selector":         {"labels"},
	"subnet":           {"cidr"},
	"uid":              {"owner"},
	"user":             {"username"},
	"warm_per_host":    {"warm"},
}

// requestKeys are right in a request rule, and would restrict nothing in an allow or deny rule.
var requestKeys = []string{"methods", "method", "paths", "path", "credential"}

// variants lists the likely misspellings of a key.
func variants(key string) []string {
	number := key + "s"
	if singular, plural := strings.CutSuffix(key, "s"); plural {
		number = singular
	}
	if amount, ok := strings.CutSuffix(key, "_mib"); ok {
		return append([]string{amount, amount + "_mb", amount + "_gb", amount + "_gib"}, synonyms[key]...)
	}
	return append([]string{number, strings.ReplaceAll(key, "_", "")}, synonyms[key]...)
}

// slips maps each likely misspelling of an object's keys to the key that was
// meant, and a misplaced key to "". attribute is the name under which the object
// is written. The result may include a key that is itself a misspelling of another.
func slips(attribute string, keys []string) map[string]string {
	meant := map[string]string{}
	for _, key := range slices.Sorted(slices.Values(keys)) {
		for _, wrong := range variants(key) {
			if wrong != key && meant[wrong] == "" {
				meant[wrong] = key
			}
		}
	}
	if attribute == "allow" || attribute == "deny" {
		for _, wrong := range requestKeys {
			meant[wrong] = ""
		}
	}
	return meant
}

// unknownKey returns the summary and the detail of the error for one of the slips.
func unknownKey(wrong, meant, place string) (summary, detail string) {
	summary = fmt.Sprintf("Unknown key %q in %s", wrong, place)
	if meant == "" {
		return summary, `Only the rules in "requests" look at methods and paths, or add a credential.`
	}
	return summary, fmt.Sprintf("Did you mean %q?", meant)
}
