//go:build linux

package evidence

import (
	"cmp"
	"slices"
	"strings"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/runtimes/machine"
)

const (
	redacted = "[secret]"
	// minSecret keeps a secret such as "1" from blanking everything.
	minSecret = 8
	// maxSecretLines bounds the memory that blanking takes, for each secret.
	maxSecretLines = 128
)

// A Blanker takes secrets out of texts. It matches each line of a secret, since a
// shell strips and splits at line ends.
type Blanker struct {
	lines []string
	whole *strings.Replacer
}

// NewBlanker returns the Blanker of these secrets.
func NewBlanker(secrets [][]byte) Blanker {
	var b Blanker
	for _, secret := range secrets {
		room := maxSecretLines
		for line := range strings.Lines(string(secret)) {
			if line = strings.TrimSpace(line); len(line) >= minSecret && room > 0 {
				b.lines, room = append(b.lines, line), room-1
			}
		}
	}
	// Longer ones go first, so that none is left half blanked.
	slices.SortFunc(b.lines, func(x, y string) int { return cmp.Compare(len(y), len(x)) })
	var pairs []string
	for _, line := range b.lines {
		pairs = append(pairs, line, redacted)
	}
	b.whole = strings.NewReplacer(pairs...)
	return b
}

// Blank also finds the start of a secret at the end of a text that the driver
// has cut short.
func (b Blanker) Blank(text string) string {
	text = b.whole.Replace(text)
	kept, cut := strings.CutSuffix(text, machine.Truncated)
	for at := 0; cut && at+minSecret <= len(kept); at++ {
		if slices.ContainsFunc(b.lines, func(line string) bool { return strings.HasPrefix(line, kept[at:]) }) {
			return kept[:at] + redacted + machine.Truncated
		}
	}
	return text
}
