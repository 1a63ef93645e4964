package provider

import (
	"context"
	"fmt"
	"os"
	"runtime"

	"github.com/hashicorp/terraform-plugin-log/tflog"
)

// progressVariable names a file for the summaries of long rollouts, or is "off".
const progressVariable = "SANDFLEET_PROGRESS"

// logProgress sends every line to Terraform's log. Terraform shows nothing else
// of a provider until a resource is done, so summaries also go past it.
func logProgress(ctx context.Context, host, message string) {
	if host != "" {
		tflog.Info(ctx, message, map[string]any{"host": host})
		return
	}
	tflog.Info(ctx, message)
	if name, flags := progressFile(); name != "" {
		if file, err := os.OpenFile(name, os.O_WRONLY|os.O_APPEND|flags, 0o644); err == nil { // there may be no terminal
			defer file.Close()
			fmt.Fprintln(file, "sandfleet:", message)
		}
	}
}

// progressFile defaults to the terminal, where a person may be watching.
func progressFile() (name string, flags int) {
	switch chosen := os.Getenv(progressVariable); {
	case chosen == "off" || chosen == "" && os.Getenv("TF_IN_AUTOMATION") != "":
		return "", 0
	case chosen != "":
		return chosen, os.O_CREATE
	case runtime.GOOS == "windows":
		return "CONOUT$", 0
	}
	return "/dev/tty", 0
}
