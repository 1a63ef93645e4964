package sshconfig

import (
	"cmp"
	"context"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
)

// evaluation collects the options that apply to one destination.
type evaluation struct {
	local     Local
	original  string              // the name as the user gave it
	name      string              // what Host lines are matched against
	options   map[string][]string // by keyword
	final     bool                // this is the second pass
	wantFinal bool
}

// run applies one file. A block ends with its file, so active is not shared
// with the includer.
func (e *evaluation) run(ctx context.Context, directives []directive) {
	active := true
	for _, d := range directives {
		switch {
		case d.keyword == "host":
			active = Match(d.args, e.name)
		case d.keyword == "match":
			active = e.match(ctx, d.args)
		case !active:
		case d.keyword == "include":
			for _, file := range d.included {
				e.run(ctx, file)
			}
		default:
			e.set(d)
		}
	}
}

// set keeps the first value of an option, as OpenSSH does.
func (e *evaluation) set(d directive) {
	switch d.keyword {
	case "identityfile", "certificatefile":
		if !slices.Contains(e.options[d.keyword], d.args[0]) {
			e.options[d.keyword] = append(e.options[d.keyword], d.args[0])
		}
	case "proxycommand", "proxyjump":
		// They exclude each other: whichever comes first wins.
		if e.options["proxycommand"] != nil || e.options["proxyjump"] != nil {
			return
		}
		if e.options[d.keyword] = d.args; d.keyword == "proxycommand" {
			e.options[d.keyword] = []string{d.raw}
		}
	default:
		if e.options[d.keyword] == nil {
			e.options[d.keyword] = d.args
		}
	}
}

func (e *evaluation) get(keyword string) string {
	if values := e.options[keyword]; values != nil {
		return values[0]
	}
	return ""
}

// match evaluates a Match line. A criterion unknown to us never matches.
func (e *evaluation) match(ctx context.Context, args []string) bool {
	result := true
	for len(args) > 0 {
		criterion, negated := strings.CutPrefix(args[0], "!")
		criterion, value, inline := strings.Cut(criterion, "=")
		criterion, args = strings.ToLower(criterion), args[1:]
		if !inline && len(args) > 0 && !slices.Contains([]string{"all", "final", "canonical"}, criterion) {
			value, args = args[0], args[1:]
		}
		var holds bool
		switch criterion {
		case "all":
			holds = true
		case "final":
			holds, e.wantFinal = e.final, true
		case "canonical":
			holds = e.final
		case "host":
			holds = matchList(strings.ToLower(value), e.hostName())
		case "originalhost":
			holds = matchList(strings.ToLower(value), strings.ToLower(e.original))
		case "user":
			holds = matchList(value, e.user())
		case "localuser":
			holds = matchList(value, e.local.User)
		case "tagged":
			holds = matchList(value, e.get("tag"))
		case "localnetwork":
			holds = onNetwork(value)
		case "exec":
			holds = result && Command(ctx, e.expand(value)).Run() == nil
		default:
			return false
		}
		result = result && holds != negated
	}
	return result
}

func matchList(list, name string) bool { return Match(strings.Split(list, ","), name) }

// Command prepares a line of the user's configuration for the user's shell.
func Command(ctx context.Context, line string) *exec.Cmd {
	if runtime.GOOS == "windows" {
		return exec.CommandContext(ctx, "cmd", "/c", line)
	}
	return exec.CommandContext(ctx, cmp.Or(os.Getenv("SHELL"), "/bin/sh"), "-c", line)
}
