//go:build unix

package filedigest

import (
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// stamp differs whenever the file's content may, and is "" for a file that is
// not to be remembered.
func stamp(file *os.File) string {
	var stat unix.Stat_t
	if unix.Fstat(int(file.Fd()), &stat) != nil || stat.Size < worthKeeping || time.Since(time.Unix(stat.Ctim.Unix())) < settled {
		return ""
	}
	return fmt.Sprintf("%d %d %d %d %d ", stat.Dev, stat.Ino, stat.Size, stat.Mtim.Nano(), stat.Ctim.Nano())
}
