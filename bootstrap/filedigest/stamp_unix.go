//go:build unix

package filedigest

import (
	"fmt"
	"time"

	"golang.org/x/sys/unix"
)

// stamp differs whenever the file's content may, and is "" for a file that is
// not to be remembered.
func stamp(name string) string {
	var stat unix.Stat_t
	if unix.Stat(name, &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFREG ||
		stat.Size < worthKeeping || time.Since(time.Unix(stat.Ctim.Unix())) < settled {
		return ""
	}
	return fmt.Sprintf("%d %d %d %d %d ", stat.Dev, stat.Ino, stat.Size, stat.Mtim.Nano(), stat.Ctim.Nano())
}
