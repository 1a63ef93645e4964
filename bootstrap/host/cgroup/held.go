//go:build linux

package cgroup

import (
	"os"
	"strconv"
	"strings"
)

// HeldMemory is how many of the bytes that count towards the group's limit the
// kernel cannot take back: all but the cache of files. It is zero if unknown.
func (g *Group) HeldMemory() int64 {
	name := "memory.usage_in_bytes"
	if g.parent.unified {
		name = "memory.current"
	}
	stat := counters(g.file("memory", "memory.stat"))
	text, _ := os.ReadFile(g.file("memory", name))
	used, _ := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64)
	return max(used-int64(stat["active_file"]+stat["inactive_file"]), 0)
}
