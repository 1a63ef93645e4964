//go:build linux

package capacity

import (
	"io/fs"
	"path"
	"strings"
)

func advisories(root fs.FS) []string {
	var found []string
	if read(root, "sys/devices/system/cpu/smt/active") == "1" {
		found = append(found, "smt: simultaneous multithreading is on, so sandboxes may share a core")
	}
	if read(root, "sys/kernel/mm/ksm/run") == "1" {
		found = append(found, "ksm: the kernel merges equal pages, which lets one sandbox probe another's memory")
	}
	if strings.Contains(read(root, "proc/swaps"), "\n") { // more than the heading
		found = append(found, "swap: swap is on, so a sandbox's memory may reach the disk")
	}
	flaws, _ := fs.Glob(root, "sys/devices/system/cpu/vulnerabilities/*")
	for _, flaw := range flaws {
		// A capital V marks a flaw, or a part of one, with no mitigation. "SMT
		// vulnerable" is covered by the first advisory.
		if strings.Contains(read(root, flaw), "Vulnerable") {
			found = append(found, "cpu: "+path.Base(flaw)+" is not fully mitigated")
		}
	}
	return found
}
