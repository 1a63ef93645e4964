package resources

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"

	"github.com/hashicorp/terraform-plugin-framework/path"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/policy"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

const (
	// maxListFile leaves room for policy.MaxEntries long names with comments.
	maxListFile = 32 << 20
	// slowInline is about where Terraform's own handling of a list starts to take many seconds.
	slowInline = 5000
	// listsKey holds the listFiles of the last apply in the resource's private
	// state. The files may have changed since, and a plan compares old rules with new.
	listsKey = "lists"
)

// listFiles holds the entries of a policy's files, by the path as it is written.
type listFiles map[string][]string

func (files listFiles) entries(name *string) []string {
	if name == nil {
		return nil
	}
	return files[*name]
}

// readLists reads the files that the rules name. It is false after a report of one that cannot be used.
func (m *policyModel) readLists(s *step) (listFiles, bool) {
	files, ok := listFiles{}, true
	for list, rules := range m.ruleLists() {
		checkDomain := checkAllowedDomain
		if list == "deny" {
			checkDomain = func(text string) error { _, err := policy.ParseDomain(text); return err }
		}
		for i, rule := range rules {
			read := func(attribute string, name *string, check func(string) error) {
				if name == nil {
					return
				}
				var err error
				if files[*name], err = readList(localPath(*name), check); err != nil {
					s.unreadable(path.Root(list).AtListIndex(i).AtName(attribute), err)
					ok = false
				}
			}
			read("domains_file", rule.DomainsFile, checkDomain)
			read("cidrs_file", rule.CIDRsFile, func(text string) error { _, err := policy.ParseCIDR(text); return err })
		}
	}
	return files, ok
}

// readList reads one entry a line. Blank lines and comments after '#' are passed over.
func readList(name string, check func(string) error) ([]string, error) {
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text, err := spec.ReadText(file, maxListFile)
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", name, err)
	}
	if strings.Contains(text, "\x00") {
		return nil, fmt.Errorf("%s is not text, or is UTF-16 with no byte order mark: save it as UTF-8", name)
	}
	var entries []string
	number := 0
	// A byte order mark also turns up where two files were joined.
	for line := range strings.Lines(strings.NewReplacer("\r\n", "\n", "\r", "\n", "\ufeff", "").Replace(text)) {
		number++
		entry, _, _ := strings.Cut(line, "#")
		switch entry = strings.TrimSpace(entry); {
		case entry == "":
			continue
		case len(entries) == policy.MaxEntries:
			return nil, fmt.Errorf("%s has too many entries, and the limit is %d for a whole policy: use wider ranges or wildcards", name, policy.MaxEntries)
		case len(entry) > 1024 || strings.ContainsAny(entry, " \t,;\""):
			return nil, fmt.Errorf("line %d of %s is not one entry: write one on each line, with no quotes, commas or other columns", number, name)
		}
		if err := check(entry); err != nil {
			return nil, fmt.Errorf("line %d of %s: %w", number, name, err)
		}
		entries = append(entries, entry)
	}
	if len(entries) == 0 {
		return nil, fmt.Errorf("%s has no entries, and a rule without them could match more than was meant: fill the file, or remove the rule", name)
	}
	return entries, nil
}

func appliedLists(s *step) (files listFiles) {
	data, problems := s.private.GetKey(s.ctx, listsKey)
	s.diags.Append(problems...)
	_ = json.Unmarshal(data, &files) // a policy without files has none
	return files
}

func (files listFiles) remember(s *step) {
	var data []byte
	if len(files) > 0 {
		data, _ = json.Marshal(files)
	}
	s.diags.Append(s.private.SetKey(s.ctx, listsKey, data)...)
}

func (m *policyModel) warnOfLongLists(s *step) {
	inline := 0
	for _, rules := range m.ruleLists() {
		for _, rule := range rules {
			inline += len(rule.Domains) + len(rule.CIDRs)
		}
	}
	if inline > slowInline {
		s.diags.AddWarning(fmt.Sprintf("Egress policy %q will be slow to plan and apply", m.Name.ValueString()),
			fmt.Sprintf("Its lists hold %d entries, and Terraform takes minutes over tens of thousands. "+
				"Put them in a file, one on each line, and name it in domains_file or cidrs_file.", inline))
	}
}
