package spec

import (
	"regexp"
	"strings"
	"unicode"
)

const maxText = 2000

var escapeSequence = regexp.MustCompile(`\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(\x07|\x1b\\))`)

// Printable makes text from a host or a sandbox safe to show: one bounded
// line, with no control character that a terminal would act on.
func Printable(text string) string {
	if len(text) > maxText {
		text = text[:maxText] + "..."
	}
	text = escapeSequence.ReplaceAllString(strings.ToValidUTF8(text, "?"), "")
	return strings.TrimSpace(strings.Map(func(r rune) rune {
		switch {
		case unicode.IsSpace(r):
			return ' '
		case !unicode.IsPrint(r):
			return -1
		}
		return r
	}, text))
}
