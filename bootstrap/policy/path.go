package policy

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

// MaxPath is the longest path that a request or a rule may have, in bytes.
const MaxPath = 8 << 10

// NormalPath returns the spelling of a request's path that is both judged and
// sent. It differs from raw only as RFC 3986 allows: unreserved characters are
// decoded, and those that a path may not hold are encoded. It refuses a path that
// servers read in different ways.
func NormalPath(raw string) (string, error) {
	if !strings.HasPrefix(raw, "/") {
		return "", errors.New("it does not start with /")
	}
	if len(raw) > MaxPath {
		return "", errLongPath
	}
	decoded, err := url.PathUnescape(raw)
	if err != nil {
		return "", errors.New("it has a % that starts no escape")
	}
	// Some servers fold Unicode before they route, which turns U+FF0E into a dot.
	if err := cmp.Or(checkUnambiguous(decoded), checkUnambiguous(norm.NFKC.String(decoded))); err != nil {
		return "", err
	}
	var normal strings.Builder
	for i := 0; i < len(raw); i++ {
		switch c := raw[i]; {
		case c == '%':
			escape := raw[i : i+3]
			if plain, _ := url.PathUnescape(escape); unreserved(plain[0]) {
				escape = plain
			}
			normal.WriteString(escape)
			i += 2
		case unreserved(c) || strings.IndexByte("/!$&'()*+,=:@[]", c) >= 0:
			normal.WriteByte(c)
		default:
			fmt.Fprintf(&normal, "%%%02X", c)
		}
	}
	if normal.Len() > MaxPath {
		return "", errLongPath
	}
	return normal.String(), nil
}

var errLongPath = fmt.Errorf("it is longer than %d bytes", MaxPath)

func unreserved(c byte) bool { return !outsideLabel(rune(c)) || c == '.' || c == '~' }

var secondEscape = regexp.MustCompile(`%([0-9A-Fa-f]{2}|[uU][0-9A-Fa-f]{4})`)

// checkUnambiguous takes a path with every escape decoded, so that it refuses
// each of these however it is spelt.
func checkUnambiguous(decoded string) error {
	switch i := strings.IndexAny(decoded, `;\?#`); {
	case i >= 0:
		return fmt.Errorf("it holds %q, which some servers take for a separator", decoded[i])
	case !utf8.ValidString(decoded) || strings.ContainsFunc(decoded, unicode.IsControl):
		return errors.New("it holds a control character, or is not UTF-8")
	case strings.Contains(decoded, "//"):
		return errors.New("it has an empty segment")
	case secondEscape.MatchString(decoded):
		return errors.New("it is percent-encoded twice")
	}
	for segment := range strings.SplitSeq(decoded, "/") {
		if segment != "" && strings.Trim(segment, ". ") == "" {
			return errors.New("it has a segment of only dots or spaces")
		}
	}
	return nil
}

// segments is a path or a pattern, split at its slashes and then decoded. A
// final slash gives a last segment that is empty.
type segments []string

// The wildcards of a pattern. No decoded segment holds a control character.
const (
	oneSegment  = "\x00*"
	anySegments = "\x00**"
)

// splitPath takes what NormalPath returns.
func splitPath(normal string, wildcards bool) segments {
	parts := strings.Split(normal[1:], "/")
	for i, part := range parts {
		if wildcards && (part == "*" || part == "**") {
			parts[i] = "\x00" + part
		} else {
			parts[i], _ = url.PathUnescape(part)
		}
	}
	return parts
}

// ParsePath returns the clean form of a rule's path.
func ParsePath(text string) (string, error) {
	text = strings.TrimSpace(text)
	normal, err := NormalPath(text)
	partial := func(part string) bool { return strings.Contains(part, "*") && part != "*" && part != "**" }
	switch {
	case strings.Contains(text, "://"):
		return "", fmt.Errorf(`%q is a URL: put its name in domains, and write only the path here, as in "/team/**"`, text)
	case !strings.HasPrefix(text, "/"):
		return "", fmt.Errorf(`%q is not a path: start it with a slash; every path is "/**"`, text)
	case strings.Contains(text, "?"):
		return "", fmt.Errorf("%q has a query, which rules do not see: write only the path", text)
	case err != nil:
		return "", fmt.Errorf("%q can never match, because a request for it is refused as ambiguous: %w", text, err)
	case slices.ContainsFunc(strings.Split(normal, "/"), partial):
		return "", fmt.Errorf(`%q has a wildcard inside a segment: "*" is one whole segment and "**" any number, as in "/team/*/issues/**"; a literal star is %%2A`, text)
	case strings.ContainsAny(text, "{}"):
		return "", fmt.Errorf(`%q has braces: write "*" for a segment that may be anything, or %%7B and %%7D for literal braces`, text)
	}
	return normal, nil
}

// covers reports whether the pattern matches a path. Given another pattern, it
// is true only if it matches every path of that one.
func (pattern segments) covers(path segments) bool {
	if pattern.match(path) {
		return true
	}
	i := slices.IndexFunc(path, isScopedPackage)
	return i >= 0 && pattern.match(slices.Concat(path[:i], strings.Split(path[i], "/"), path[i+1:]))
}

// isScopedPackage finds npm's "@scope%2Fname", which counts as one segment or as
// two. Any other encoded slash matches only "**" or itself, since a server that
// decodes it would see more segments than "*" stands for.
func isScopedPackage(segment string) bool {
	return strings.HasPrefix(segment, "@") && strings.Count(segment, "/") == 1 && !strings.HasSuffix(segment, "/")
}

// match backtracks only to the latest "**", which bounds its time by the
// product of the two lengths.
func (pattern segments) match(path segments) bool {
	i, star, resume := 0, -1, 0
	for j := 0; j < len(path); {
		switch {
		case i < len(pattern) && pattern[i] == anySegments:
			star, resume = i, j
			i++
		case i < len(pattern) && segmentCovers(pattern[i], path[j]):
			i, j = i+1, j+1
		case star >= 0:
			resume++
			i, j = star+1, resume
		default:
			return false
		}
	}
	return !slices.ContainsFunc(pattern[i:], func(s string) bool { return s != anySegments })
}

func segmentCovers(pattern, segment string) bool {
	if pattern != oneSegment {
		return pattern == segment
	}
	return segment != "" && segment != anySegments && (!strings.Contains(segment, "/") || isScopedPackage(segment))
}

// mayOverlap is false only if no path matches both patterns.
func (pattern segments) mayOverlap(other segments) bool {
	for i := range min(len(pattern), len(other)) {
		a, b := pattern[i], other[i]
		if a == anySegments || b == anySegments || strings.HasPrefix(a, "@") || strings.HasPrefix(b, "@") {
			return true
		}
		if a != b && a != oneSegment && b != oneSegment {
			return false
		}
	}
	return true
}
