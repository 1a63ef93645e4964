// Package sshconfig reads OpenSSH's client configuration, as ssh_config(5)
// describes it.
//
// Asking `ssh -G` would cost a process per host and needs OpenSSH installed,
// and the Go libraries refuse a whole file for one `Match exec` line. The
// tests compare this package with `ssh -G`.
package sshconfig

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
)

// maxIncludeDepth is OpenSSH's own limit, which also ends include loops.
const maxIncludeDepth = 16

// Config is a parsed configuration. It is safe for concurrent use.
type Config struct {
	local Local
	files [][]directive
}

// Local describes the user who connects.
type Local struct {
	User, Home string
}

type directive struct {
	keyword  string // lower case
	args     []string
	raw      string        // the arguments as written, for commands
	included [][]directive // for Include: one list per file
}

// SystemDir is where OpenSSH keeps its machine-wide files.
func SystemDir() string {
	if runtime.GOOS == "windows" {
		return filepath.Join(os.Getenv("ProgramData"), "ssh")
	}
	return "/etc/ssh"
}

// Load reads the user's and then the machine's configuration; either may be
// missing. A file other than "" replaces both, like `ssh -F`, and "none"
// reads nothing.
func Load(local Local, file string) (*Config, error) {
	config := &Config{local: local}
	userDir := filepath.Join(local.Home, ".ssh")
	switch file {
	case "none":
	case "":
		for _, path := range []string{filepath.Join(userDir, "config"), filepath.Join(SystemDir(), "ssh_config")} {
			directives, err := config.parse(path, filepath.Dir(path), 0)
			// Like ssh, pass over a default file that cannot be opened, for whatever reason.
			if unread, ok := errors.AsType[*fs.PathError](err); err != nil && (!ok || unread.Path != path) {
				return nil, err
			}
			config.files = append(config.files, directives)
		}
	default:
		directives, err := config.parse(local.Path(file), userDir, 0)
		if err != nil {
			return nil, err
		}
		config.files = append(config.files, directives)
	}
	return config, nil
}

// Path resolves a leading ~ in a path.
func (l Local) Path(path string) string {
	if path == "~" || strings.HasPrefix(path, "~/") || strings.HasPrefix(path, `~\`) {
		return filepath.Join(l.Home, path[1:])
	}
	return path
}

func (c *Config) parse(path, includeDir string, depth int) ([]directive, error) {
	if depth > maxIncludeDepth {
		return nil, fmt.Errorf("%s: Include is nested more than %d deep", path, maxIncludeDepth)
	}
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var directives []directive
	for line := range strings.Lines(strings.TrimPrefix(string(text), "\ufeff")) {
		line = strings.TrimSpace(line)
		end := strings.IndexAny(line, " \t=")
		if end <= 0 || line[0] == '#' {
			continue
		}
		raw := strings.TrimSpace(strings.TrimPrefix(strings.TrimSpace(line[end:]), "="))
		d := directive{keyword: strings.ToLower(line[:end]), args: split(raw), raw: raw}
		if d.keyword == "include" {
			if d.included, err = c.include(d.args, includeDir, depth); err != nil {
				return nil, err
			}
		}
		if len(d.args) > 0 {
			directives = append(directives, d)
		}
	}
	return directives, nil
}

func (c *Config) include(patterns []string, dir string, depth int) ([][]directive, error) {
	var files [][]directive
	for _, pattern := range patterns {
		if pattern = c.local.Path(pattern); !filepath.IsAbs(pattern) {
			pattern = filepath.Join(dir, pattern)
		}
		paths, err := filepath.Glob(pattern)
		if err != nil {
			return nil, fmt.Errorf("the Include pattern %q: %w", pattern, err)
		}
		for _, path := range paths {
			hidden := strings.HasPrefix(filepath.Base(path), ".") && !strings.HasPrefix(filepath.Base(pattern), ".")
			if info, err := os.Stat(path); hidden || err != nil || info.IsDir() {
				continue
			}
			directives, err := c.parse(path, dir, depth+1)
			if err != nil {
				return nil, err
			}
			files = append(files, directives)
		}
	}
	return files, nil
}

// split cuts arguments at blanks, honouring quotes, backslashes and a
// trailing comment.
func split(text string) []string {
	var (
		args   []string
		word   []byte
		inWord bool
		quote  byte
	)
	for i := 0; i < len(text); i++ {
		switch b := text[i]; {
		case b == '\\' && i+1 < len(text) && (strings.IndexByte(`\"'`, text[i+1]) >= 0 || quote == 0 && text[i+1] == ' '):
			i++
			word, inWord = append(word, text[i]), true
		case quote != 0 && b == quote:
			quote = 0
		case quote != 0:
			word = append(word, b)
		case b == '"' || b == '\'':
			quote, inWord = b, true
		case b == '#' && !inWord:
			return args
		case b == ' ' || b == '\t':
			if inWord {
				args = append(args, string(word))
			}
			word, inWord = word[:0], false
		default:
			word, inWord = append(word, b), true
		}
	}
	if inWord {
		args = append(args, string(word))
	}
	return args
}
