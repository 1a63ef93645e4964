//go:build linux

package gvisor

import (
	"errors"
	"strings"
	"testing"
)

func TestEachCauseOfAFailedProofHasItsRemedy(t *testing.T) {
	const stopped = "run a trial sandbox: the sandbox stopped: runsc: exit status 128: "
	for cause, want := range map[string]string{
		"limit the sandbox: systemd did not delegate the pids controller. The host's kernel needs it.": "",
		"start the sandbox: start gVisor: /var/lib/sandfleet is mounted noexec. Mount another.":        "",
		stopped + "flag provided but not defined: -overlay2":                                           "a later release",
		stopped + `sidecar "gvisor_sentry" not usable: no such file or directory`:                      "upstream's archive",
		stopped + "creating platform: error opening KVM device file (/dev/kvm): permission denied":     "systrap",
		stopped + "cannot create gofer process: fork/exec /proc/self/exe: no space left on device":     "limits on namespaces",
		stopped + "starting sandbox: fork/exec gvisor-sentry-prewarmer: permission denied":             "audit log",
		stopped + "panic: unknown CPU feature":                                                         "supports this host's kernel",
	} {
		if got := remedyFor(errors.New(cause)); !strings.Contains(got, want) || want == "" && got != "" {
			t.Errorf("%s\n\tgot %q, want %q", cause, got, want)
		}
	}
}
