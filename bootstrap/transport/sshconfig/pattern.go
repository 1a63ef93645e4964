package sshconfig

import "strings"

// Match reports whether name matches one of the patterns and none of those
// negated with "!". In a pattern, * is any text and ? is any one character.
func Match(patterns []string, name string) bool {
	matched := false
	for _, pattern := range patterns {
		pattern, negated := strings.CutPrefix(pattern, "!")
		if wildcard(pattern, name) {
			if negated {
				return false
			}
			matched = true
		}
	}
	return matched
}

// wildcard backtracks to the last star only, so it takes at most quadratic
// time even for the patterns that a host sends in its certificate.
func wildcard(pattern, name string) bool {
	p, n, star, resume := 0, 0, -1, 0
	for n < len(name) {
		switch {
		case p < len(pattern) && pattern[p] == '*':
			star, resume = p, n
			p++
		case p < len(pattern) && (pattern[p] == '?' || pattern[p] == name[n]):
			p++
			n++
		case star >= 0:
			resume++
			p, n = star+1, resume
		default:
			return false
		}
	}
	return strings.Trim(pattern[p:], "*") == ""
}
