package config

import (
	"bytes"
	"errors"
	"regexp"
	"slices"
)

// Template is the Format of the Go template from which k3s and RKE2 render
// containerd's config.toml. It is not TOML, so it is edited as text.
type Template struct {
	// Version is that of the config.toml which the template is for.
	Version int64
	// Rendered is the present config.toml. It has the distribution's own runtimes.
	Rendered []byte
}

// newTemplate starts a missing file, and stands for all of the distribution's settings.
const newTemplate = "{{ template \"base\" . }}\n"

// Add implements Format.
func (t Template) Add(data []byte, entry Entry) ([]byte, error) {
	if _, err := (Containerd{}).Add(t.Rendered, entry); errors.Is(err, ErrTaken) || errors.Is(err, ErrDefault) {
		return nil, err
	}
	if len(data) == 0 {
		data = []byte(newTemplate)
	}
	others, err := withoutTables(data, entry.Program)
	if err != nil {
		return nil, err
	}
	// The owner may have added it since the last start, and containerd refuses a table given twice.
	if regexp.MustCompile(`(?m)^[ \t]*\[.*\.runtimes\.["']?` + regexp.QuoteMeta(entry.Name) + `["']?[ \t]*[\].]`).Match(others) {
		return nil, taken(entry.Name)
	}
	text := containerdFile{version: t.Version}.table(entry)
	if bytes.Contains(bytes.ReplaceAll(data, []byte("\r\n"), []byte("\n")), []byte(text)) {
		return data, nil
	}
	return appendTable(others, text), nil
}

// Remove implements Format.
func (t Template) Remove(data []byte, program string) ([]byte, error) {
	if _, err := (Containerd{}).Remove(t.Rendered, program); errors.Is(err, ErrDefault) && bytes.Contains(data, []byte(program)) {
		return nil, err
	}
	return withoutTables(data, program)
}

// Blank implements Format.
func (Template) Blank(data []byte) bool { return len(data) == 0 || string(data) == newTemplate }

// withoutTables undoes appendTable for the tables that name program, together
// with any keys that the owner has added to them.
func withoutTables(data []byte, program string) ([]byte, error) {
	ours := regexp.MustCompile(`(\r?\n)?` + regexp.QuoteMeta(notice) + `\r?\n\[.*\n([ \t]*[\w.]+[ \t]*=.*(\n|$))+`)
	for _, at := range slices.Backward(ours.FindAllIndex(data, -1)) {
		if !bytes.Contains(data[at[0]:at[1]], []byte(program)) {
			continue
		}
		joint := ""
		if at[0] > 0 && data[at[0]-1] != '\n' && at[1] < len(data) {
			joint = "\n"
		}
		data = splice(data, at[0], at[1], joint)
	}
	if bytes.Contains(data, []byte(program)) {
		return nil, errors.New("sandfleet's table in it has been rewritten, and must be taken out by hand")
	}
	return data, nil
}

// ContainerdVersion returns the version of a config.toml, or 0 if it is not understood.
func ContainerdVersion(data []byte) int64 {
	c, _ := parseContainerd(data)
	return c.version
}
