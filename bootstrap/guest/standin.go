//go:build linux

package guest

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"unicode"

	"golang.org/x/sys/unix"
)

// A change of owner copies a file into the writable layer, at every start. So only
// a directory within these bounds is given to the stand-in whole.
const (
	maxGivenEntries = 4096
	maxGivenBytes   = 16 << 20
	// maxGivenShare keeps the copies to an eighth of a small disk limit.
	maxGivenShare = 8
)

// standInFor makes an image that was built and tried as root usable by u, who
// runs in root's place. Each step is best effort: a profile may have mounted
// something read-only there.
func (u user) standInFor(image imageConfig) {
	for _, dir := range append([]string{image.WorkingDir}, image.Volumes...) {
		if dir = path.Join("/", dir); dir == "/" {
			continue
		}
		openPathTo(path.Dir(dir))
		_ = os.Chown(dir, int(u.uid), int(u.gid))
		for _, name := range rootsEntries(dir) {
			_ = os.Lchown(name, int(u.uid), int(u.gid))
		}
	}
	trusted := false
	for dir := range strings.SplitSeq(getenv(mergeEnv(defaultEnv(""), image.Env), "PATH"), ":") {
		if dir = path.Clean(dir); !path.IsAbs(dir) {
			continue
		}
		// Installers such as rustup, pyenv and uv put their programs beneath /root.
		if strings.HasPrefix(dir, "/root/") {
			openPathTo(dir)
		}
		if !trusted && unix.Access(dir+"/git", unix.F_OK) == nil {
			trusted = true
			trustRepositories(path.Dir(dir))
		}
	}
}

// openPathTo lets everyone pass through dir and its parents, but not list them.
func openPathTo(dir string) {
	for ; dir != "/"; dir = path.Dir(dir) {
		if info, err := os.Stat(dir); err == nil && info.Mode()&0o001 == 0 {
			_ = os.Chmod(dir, info.Mode()|0o001)
		}
	}
}

// rootsEntries lists what root owns beneath dir, or nothing if that is too much.
func rootsEntries(dir string) (names []string) {
	var top unix.Stat_t
	var disk unix.Statfs_t
	dir, err := filepath.EvalSymlinks(dir)
	if errors.Join(err, unix.Stat(dir, &top), unix.Statfs("/", &disk)) != nil {
		return nil
	}
	entries, bytes := 0, min(maxGivenBytes, int64(disk.Bavail)*disk.Bsize/maxGivenShare)
	_ = filepath.WalkDir(dir, func(name string, entry fs.DirEntry, err error) error {
		var info fs.FileInfo
		if err == nil {
			info, err = entry.Info()
		}
		if err != nil {
			return nil //nolint:nilerr // what cannot be read stays root's
		}
		stat, _ := info.Sys().(*syscall.Stat_t)
		if entry.IsDir() && stat.Dev != top.Dev {
			return fs.SkipDir
		}
		if stat.Uid == 0 {
			names, bytes = append(names, name), bytes-max(info.Size(), disk.Bsize)
		}
		if entries++; entries > maxGivenEntries || bytes < 0 {
			names = nil
			return fs.SkipAll
		}
		return nil
	})
	return names
}

// trustRepositories has the git that is installed under a prefix read root's
// repositories. It refuses another user's by default.
func trustRepositories(prefix string) {
	if prefix == "/usr" {
		prefix = "/"
	}
	config := path.Join(prefix, "etc/gitconfig")
	text, _ := os.ReadFile(config)
	const trust = "\n[safe]\n\tdirectory = *\n"
	if !strings.Contains(string(text), trust) {
		_ = os.MkdirAll(path.Dir(config), 0o755)
		_ = os.WriteFile(config, append(text, trust...), 0o644)
	}
}

// denialWatcher keeps the end of one of a command's outputs, where a program says
// why it gave up.
type denialWatcher struct{ tail []byte }

const watchedTail = 2048

func (w *denialWatcher) Write(p []byte) (int, error) {
	w.tail = append(w.tail, p[max(len(p)-watchedTail, 0):]...)
	w.tail = w.tail[:copy(w.tail, w.tail[max(len(w.tail)-watchedTail, 0):])]
	return len(p), nil
}

// denials are how programs say that they lack a right which root would have.
var denials = []string{
	"permission denied", "operation not permitted", "eacces", "eperm", "superuser", "super-user",
	"as root", "be root", "you root", "root privileges", "root user", "only root",
}

func (w *denialWatcher) seen() bool {
	pieces := strings.Split(strings.ToLower(string(w.tail)), "\x1b[")
	for i := 1; i < len(pieces); i++ { // each starts with the rest of a colour's code
		pieces[i] = strings.TrimPrefix(strings.TrimLeft(pieces[i], "0123456789;"), "m")
	}
	// Only whole words count: "filePermissions" holds "eperm".
	words := strings.FieldsFunc(strings.Join(pieces, " "), func(r rune) bool { return !unicode.IsLetter(r) && r != '-' })
	text := " " + strings.Join(words, " ") + " "
	// `pip install --user` leaves packages where only root's Python looks.
	if strings.Contains(text, "no module named") && unix.Access("/root/.local/lib", unix.F_OK) == nil {
		return true
	}
	return slices.ContainsFunc(denials, func(denial string) bool { return strings.Contains(text, " "+denial+" ") })
}
