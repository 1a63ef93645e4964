package layout

import (
	"os"
	"path/filepath"
)

// ClosedToOthers returns a directory on the way to dir that only its owner or
// its group may enter, or "" if every user can reach dir.
func ClosedToOthers(dir string) string {
	resolved, _ := filepath.EvalSymlinks(dir) // if it is missing, the way to it still counts
	for _, path := range []string{dir, resolved} {
		for ; path != filepath.Dir(path) && path != ""; path = filepath.Dir(path) {
			if info, err := os.Stat(path); err == nil && info.Mode()&0o001 == 0 {
				return path
			}
		}
	}
	return ""
}
