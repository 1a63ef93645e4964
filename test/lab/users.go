//go:build linux

package lab

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// addUser edits the account files itself: useradd would add a process to every
// host's start.
func addUser(root, name string, groups []string) error {
	groupLines, err := readLines(filepath.Join(root, "etc/group"))
	if err != nil {
		return err
	}
	// Each new user brings a group, so this number is free in both files.
	id := 1000 + len(groupLines)
	groupLines = append(groupLines, fmt.Sprintf("%s:x:%d:", name, id))
	for _, group := range groups {
		i := slices.IndexFunc(groupLines, func(line string) bool { return strings.HasPrefix(line, group+":") })
		switch {
		case i < 0:
			groupLines = append(groupLines, fmt.Sprintf("%s:x:%d:%s", group, 1000+len(groupLines), name))
		case strings.HasSuffix(groupLines[i], ":"):
			groupLines[i] += name
		default:
			groupLines[i] += "," + name
		}
	}
	return errors.Join(
		writeFile(filepath.Join(root, "etc/group"), strings.Join(groupLines, "\n")+"\n", 0o644),
		appendLine(filepath.Join(root, "etc/passwd"), fmt.Sprintf("%s:x:%d:%d::/home/%s:/bin/bash", name, id, id, name)),
		appendLine(filepath.Join(root, "etc/shadow"), name+":*:19000::::::"),
		authorize(filepath.Join(root, "home", name), id),
	)
}

func authorize(home string, id int) error {
	keys := filepath.Join(home, ".ssh/authorized_keys")
	if err := writeFile(keys, current.key.Public+"\n", 0o600); err != nil {
		return err
	}
	return errors.Join(os.Chown(home, id, id), os.Chown(filepath.Dir(keys), id, id), os.Chown(keys, id, id))
}

func readLines(path string) ([]string, error) {
	data, err := os.ReadFile(path)
	return strings.FieldsFunc(string(data), func(r rune) bool { return r == '\n' }), err
}

func appendLine(path, line string) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(file, line)
	return errors.Join(err, file.Close())
}
