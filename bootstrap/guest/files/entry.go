//go:build linux

package files

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/guest/wire"
)

// maxAttributes bounds a file's extended attributes, names included, so that
// its Entry fits in a frame however much of it JSON escapes.
const maxAttributes = 4 << 10

func (s server) stat(path string) (wire.Entry, error) {
	info, err := os.Lstat(path)
	if err != nil {
		return wire.Entry{}, err
	}
	return s.describe(path, info), nil
}

func (s server) describe(path string, info fs.FileInfo) wire.Entry {
	entry := wire.Entry{Path: wire.Text(filepath.Clean(path)), Kind: kindOf(info), Size: info.Size(), Mode: info.Mode(), Modified: info.ModTime().UTC()}
	if year := entry.Modified.Year(); year < 0 || year > 9999 {
		entry.Modified = time.Time{} // JSON has no such years
	}
	if stat, ok := info.Sys().(*syscall.Stat_t); ok {
		entry.Owner, entry.Group = s.names(stat.Uid, stat.Gid)
	}
	if info.Mode().Type() != fs.ModeSymlink {
		entry.Attributes = readAttributes(path)
		return entry
	}
	target, _ := os.Readlink(path)
	resolved, _ := filepath.EvalSymlinks(path)
	entry.Target, entry.Resolved, entry.Kind = wire.Text(target), wire.Text(resolved), wire.Missing
	if info, err := os.Stat(path); err == nil {
		entry.Kind = kindOf(info)
	}
	return entry
}

func kindOf(info fs.FileInfo) wire.FileKind {
	if info.IsDir() {
		return wire.Directory
	}
	return wire.File
}

// attributeNames is empty where the filesystem has no extended attributes.
func attributeNames(path, prefix string) (names []string) {
	var buffer [maxAttributes]byte
	n, _ := unix.Listxattr(path, buffer[:])
	for name := range strings.SplitSeq(string(buffer[:max(n, 0)]), "\x00") {
		if name != "" && strings.HasPrefix(name, prefix) {
			names = append(names, name)
		}
	}
	return names
}

func readAttributes(path string) map[string]string {
	attributes, room := map[string]string{}, maxAttributes
	for _, name := range attributeNames(path, "user.") {
		if room -= len(name); room <= 0 {
			break
		}
		value := make([]byte, room)
		if n, err := unix.Getxattr(path, name, value); err == nil {
			attributes[name], room = string(value[:n]), room-n
		}
	}
	return attributes
}

func replaceAttributes(path string, attributes wire.Attributes) error {
	for _, name := range attributeNames(path, attributes.Prefix) {
		if err := unix.Removexattr(path, name); err != nil {
			return fmt.Errorf("remove the attribute %q of %s: %w", name, path, err)
		}
	}
	for name, value := range attributes.Values {
		if err := unix.Setxattr(path, name, []byte(value), 0); err != nil {
			return fmt.Errorf("set the attribute %q of %s: %w", name, path, err)
		}
	}
	return nil
}
