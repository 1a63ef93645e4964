//go:build linux

package guest

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// The user who stands in for an image's root. The number is the customary one
// for "nonroot", and clear of those that distributions hand out.
const (
	unprivilegedID = "65532:65532"
	fallbackName   = "sandbox"
	fallbackHome   = "/home/sandbox"
)

type user struct {
	uid, gid uint32
	groups   []uint32
	home     string
	// standsIn marks the user who runs in place of the image's root.
	standsIn bool
}

// accounts are the rows of /etc/passwd and /etc/group.
type accounts struct{ users, groups table }

// table holds rows that start name:password:number:.
type table [][]string

func readAccounts() accounts {
	// An image without these files, such as scratch, has no named users.
	passwd, _ := os.ReadFile("/etc/passwd")
	group, _ := os.ReadFile("/etc/group")
	return accounts{users: parseTable(string(passwd), 6), groups: parseTable(string(group), 4)}
}

func parseTable(text string, columns int) table {
	var rows table
	for line := range strings.Lines(text) {
		if row := strings.Split(strings.TrimSpace(line), ":"); len(row) >= columns {
			rows = append(rows, row)
		}
	}
	return rows
}

// find resolves a name or a number. A number needs no row.
func (t table) find(key string) (id uint32, row []string, found bool) {
	number, numeric := parseID(key)
	for _, row := range t {
		if id, valid := parseID(row[2]); valid && (numeric && id == number || !numeric && row[0] == key) {
			return id, row, true
		}
	}
	return number, nil, numeric
}

func parseID(text string) (uint32, bool) {
	id, err := strconv.ParseUint(text, 10, 32)
	// The highest number means "unchanged" to the kernel.
	return uint32(id), err == nil && id != 1<<32-1
}

// lookUp resolves user[:group] as container engines do. A number without an
// account is in group 0, which images for such users rely on.
func (a accounts) lookUp(name string) (user, error) {
	userKey, groupKey, _ := strings.Cut(name, ":")
	uid, row, found := a.users.find(cmp.Or(userKey, "0"))
	if !found {
		return user{}, fmt.Errorf("the image has no user %q: name one from its /etc/passwd, or give a number", userKey)
	}
	u := user{uid: uid}
	if row != nil {
		u.home = row[5]
		if gid, valid := parseID(row[3]); valid {
			u.gid = gid
		}
	}
	if groupKey != "" {
		if u.gid, _, found = a.groups.find(groupKey); !found {
			return user{}, fmt.Errorf("the image has no group %q: name one from its /etc/group, or give a number", groupKey)
		}
		return u, nil
	}
	for _, group := range a.groups {
		if gid, valid := parseID(group[2]); valid && row != nil && slices.Contains(strings.Split(group[3], ","), row[0]) {
			u.groups = append(u.groups, gid)
		}
	}
	return u, nil
}

// sandboxUser picks the workload's user, and sees that it has a home and a name.
func sandboxUser(chosen string, image imageConfig) (user, error) {
	known := readAccounts()
	u, err := known.lookUp(cmp.Or(chosen, image.User))
	if err == nil && chosen == "" && u.uid == 0 {
		if u, err = known.lookUp(unprivilegedID); err == nil {
			u.standsIn = true
			u.standInFor(image)
		}
	}
	if err != nil {
		return user{}, err
	}
	u.home = cmp.Or(getenv(image.Env, "HOME"), u.home)
	if u.mayLiveIn(u.home) {
		err = u.makeDir(u.home)
	} else {
		u.home = fallbackHome
		err = errors.Join(u.makeDir(u.home), os.Chown(u.home, int(u.uid), int(u.gid)))
	}
	if err != nil {
		return user{}, fmt.Errorf("create a home directory: %w", err)
	}
	for _, volume := range image.Volumes {
		_ = u.makeDir(path.Join("/", volume)) // a file or a read-only mount may be in the way
	}
	// whoami, git and ssh fail for a user without a name. Everything else works,
	// so a table that a profile has mounted read-only is no reason to stop.
	_ = known.users.ensure("/etc/passwd", u.uid, fmt.Sprintf("%d::%s:/bin/sh", u.gid, u.home))
	_ = known.groups.ensure("/etc/group", u.gid, "")
	return u, nil
}

// mayLiveIn accepts a directory that the user owns or may write to, or that does not exist yet.
func (u user) mayLiveIn(dir string) bool {
	if !path.IsAbs(dir) || dir == "/" || dir == "/nonexistent" {
		return false
	}
	var stat syscall.Stat_t
	if err := syscall.Stat(dir, &stat); err != nil {
		return errors.Is(err, fs.ErrNotExist)
	}
	needed := uint32(0o007)
	if stat.Gid == u.gid || slices.Contains(u.groups, stat.Gid) {
		needed = 0o070
	}
	return stat.Mode&syscall.S_IFMT == syscall.S_IFDIR && (u.uid == 0 || stat.Uid == u.uid || stat.Mode&needed == needed)
}

// ensure adds a row for id to the table's file, if it has none.
func (t table) ensure(file string, id uint32, rest string) error {
	number := strconv.FormatUint(uint64(id), 10)
	if _, row, _ := t.find(number); row != nil {
		return nil
	}
	name := fallbackName
	if id == 0 {
		name = "root"
	}
	if _, _, taken := t.find(name); taken {
		name += number
	}
	text, _ := os.ReadFile(file)
	if len(text) > 0 && text[len(text)-1] != '\n' {
		text = append(text, '\n')
	}
	return os.WriteFile(file, fmt.Appendf(text, "%s:x:%s:%s\n", name, number, rest), 0o644)
}

// makeDir creates dir and its parents, and gives those that were missing to u.
func (u user) makeDir(dir string) error {
	dir = path.Clean(dir)
	err := os.Mkdir(dir, 0o755)
	if errors.Is(err, fs.ErrNotExist) {
		if err = u.makeDir(path.Dir(dir)); err == nil {
			err = os.Mkdir(dir, 0o755)
		}
	}
	if err == nil {
		return os.Lchown(dir, int(u.uid), int(u.gid))
	}
	if info, statErr := os.Stat(dir); statErr == nil && info.IsDir() {
		return nil
	}
	return err
}
