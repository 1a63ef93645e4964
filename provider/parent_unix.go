//go:build unix

package provider

import (
	"os"
	"time"
)

// WaitForParentExit returns once this process has been handed to another parent.
// Linux's parent-death signal would fire when the starting thread ends, and macOS has none.
func WaitForParentExit() {
	for parent := os.Getppid(); os.Getppid() == parent; {
		time.Sleep(time.Second)
	}
}
