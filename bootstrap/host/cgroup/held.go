//go:build linux

package cgroup

import (
	"os"
	"strconv"
	"strings"
)

// HeldMemory is the group's memory usage in bytes less the page cache, which the
// kernel can reclaim. It is zero if unknown.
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
