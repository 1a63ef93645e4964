package provider

import "os"

// WaitForParentExit returns once the parent has ended, or never if it cannot be watched.
func WaitForParentExit() {
	if parent, err := os.FindProcess(os.Getppid()); err == nil {
		if _, err := parent.Wait(); err == nil {
			return
		}
	}
	select {}
}
