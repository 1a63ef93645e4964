// Package manual checks the documentation against the tree.
package manual

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var root = os.DirFS("../..")

// files returns the text of the project's files that have a suffix, by path.
func files(t *testing.T, suffix string) map[string]string {
	t.Helper()
	found := map[string]string{}
	err := fs.WalkDir(root, ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && slices.Contains([]string{".git", ".terraform", "templates", "test", "bin", "dist"}, entry.Name()) {
			return fs.SkipDir
		}
		if err == nil && strings.HasSuffix(name, suffix) {
			var data []byte
			data, err = fs.ReadFile(root, name)
			found[name] = string(data)
		}
		return err
	})
	if err != nil || len(found) == 0 {
		t.Fatalf("found %d files: %v", len(found), err)
	}
	return found
}

func TestLinksLeadSomewhere(t *testing.T) {
	pages, link := files(t, ".md"), regexp.MustCompile(`\]\(([^):#]+)(?:#([^)]*))?\)`)
	for name, text := range pages {
		for _, match := range link.FindAllStringSubmatch(text, -1) {
			target := path.Join(path.Dir(name), match[1])
			heading := regexp.MustCompile(`(?mi)^#+ ` + strings.ReplaceAll(regexp.QuoteMeta(match[2]), "-", `\W+`) + `$`)
			if _, err := fs.Stat(root, target); err != nil || match[2] != "" && !heading.MatchString(pages[target]) {
				t.Errorf("%s: %s leads nowhere", name, match[0])
			}
		}
	}
}

func TestTroubleshootingQuotesRealMessages(t *testing.T) {
	var source strings.Builder
	source.WriteString("Provider produced inconsistent final plan") // Terraform's own
	for name, text := range files(t, ".go") {
		if !strings.HasSuffix(name, "_test.go") {
			source.WriteString(text)
		}
	}
	messages := regexp.MustCompile("(?m)^\\| `([^`]+)` \\|").FindAllStringSubmatch(files(t, ".md")["docs/guides/troubleshooting.md"], -1)
	if len(messages) == 0 {
		t.Fatal("the guide quotes no message")
	}
	for _, message := range messages {
		if !strings.Contains(source.String(), message[1]) {
			t.Errorf("no code says %q", message[1])
		}
	}
}
