//go:build linux

package sandbox

import "github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/control"

// exitUsage is the exit code of a command line that is wrong, from sysexits.h.
const exitUsage = 64

func refusal(reason control.Reason, format string, args ...any) *control.Result {
	return control.Endf(control.Refused, format, args...).Because(reason)
}

func denial(reason control.Reason, message string) *control.Result {
	return control.Endf(control.Denied, "%s", message).Because(reason)
}

func failure(reason control.Reason, format string, args ...any) *control.Result {
	return control.Endf(control.Failed, format, args...).Because(reason)
}

func invalid(format string, args ...any) *control.Result {
	result := failure(control.ReasonInvalid, format, args...)
	result.ExitCode = exitUsage
	return result
}

// notFound is also the answer about someone else's sandbox.
func notFound(target string) *control.Result {
	return failure(control.ReasonNotFound, "you have no sandbox %q on this host: `sandfleet ps` lists yours", target)
}

func tooOld(target string) *control.Result {
	return failure(control.ReasonTooOld, "sandbox %q was started before the agent's upgrade, and cannot do this: use a new sandbox", target)
}
