//go:build linux

package e2b

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/api/cluster"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/guest/wire"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/control"
)

// A failure is an error as a client gets it.
type failure struct {
	Status  int    `json:"code"`
	Message string `json:"message"`
}

func (f *failure) Error() string { return f.Message }

func failf(status int, format string, args ...any) error {
	return &failure{status, fmt.Sprintf(format, args...)}
}

func unsupported(what, remedy string) error {
	return failf(http.StatusNotImplemented, "%s", strings.TrimSpace("sandfleet does not support "+what+". "+remedy))
}

func lacking(remedy string) func(*call) error {
	return func(c *call) error {
		return unsupported(fmt.Sprintf("%s %.200s", c.r.Method, c.r.URL.EscapedPath()), remedy)
	}
}

const (
	templateRemedy = "A template is a profile: declare a sandfleet_rootfs_image and a sandfleet_sandbox_profile in Terraform."
	volumeRemedy   = "To share files, set mounts on the sandfleet_sandbox_profile in Terraform."
	secretRemedy   = "Declare a sandfleet_credential in Terraform."
)

func lackingByPath(c *call) error {
	for part, remedy := range map[string]string{"templates": templateRemedy, "volume": volumeRemedy, "secrets": secretRemedy} {
		if strings.Contains(c.r.URL.Path, part) {
			return lacking(remedy)(c)
		}
	}
	return lacking("")(c)
}

var guestStatus = map[wire.ErrorCode]int{
	wire.NoSuchFile: http.StatusNotFound, wire.NoSuchCommand: http.StatusNotFound, wire.Ended: http.StatusNotFound,
	wire.Exists: http.StatusConflict, wire.DiskFull: http.StatusInsufficientStorage,
	wire.Denied: http.StatusForbidden, wire.OtherUser: http.StatusForbidden,
	wire.NoSuchUser: http.StatusBadRequest, wire.WrongKind: http.StatusBadRequest, wire.InputClosed: http.StatusBadRequest,
	wire.NotFound: http.StatusBadRequest, wire.NotExecutable: http.StatusBadRequest,
}

var hostStatus = map[control.Reason]int{
	control.ReasonBadKey: http.StatusUnauthorized, control.ReasonBadToken: http.StatusUnauthorized,
	control.ReasonNotFound: http.StatusNotFound, control.ReasonEnded: http.StatusNotFound, control.ReasonNoProfile: http.StatusNotFound,
	control.ReasonInvalid: http.StatusBadRequest, control.ReasonNever: http.StatusBadRequest, control.ReasonConflict: http.StatusConflict,
	control.ReasonPaused: http.StatusConflict, control.ReasonSecrets: http.StatusBadRequest, control.ReasonUnsupported: http.StatusNotImplemented,
	control.ReasonQuota: http.StatusTooManyRequests, control.ReasonBusy: http.StatusTooManyRequests,
	cluster.ReasonUnreachable: http.StatusServiceUnavailable,
}

var outcomeStatus = map[control.Outcome]int{control.Refused: http.StatusServiceUnavailable, control.Interrupted: http.StatusServiceUnavailable, control.Denied: http.StatusForbidden}

func failureOf(err error) *failure {
	if f, ok := errors.AsType[*failure](err); ok {
		return f
	}
	if refusal, ok := errors.AsType[*wire.Error](err); ok {
		return &failure{cmp.Or(guestStatus[refusal.Code], http.StatusInternalServerError), refusal.Message}
	}
	if errors.Is(err, context.DeadlineExceeded) {
		return &failure{http.StatusGatewayTimeout, "the call's timeout ran out"}
	}
	result := control.ResultOf(err)
	return &failure{cmp.Or(hostStatus[result.Reason], outcomeStatus[result.Outcome], http.StatusInternalServerError), result.Error()}
}

// atSandbox words an error for a sandbox's address. There, 404 is about a file or
// a command, and the SDKs know a sandbox that is gone by 502 and by these phrases.
func atSandbox(err error) error {
	switch result := control.ResultOf(err); {
	case result.Reason == control.ReasonPaused:
		return errPaused
	case result.Reason == control.ReasonNotFound:
		return failf(http.StatusBadGateway, "the sandbox was not found")
	case result.Reason == control.ReasonEnded || result.Outcome == control.Killed || result.Outcome == control.Expired || result.Outcome == control.OutOfMemory:
		return failf(http.StatusBadGateway, "the sandbox was killed or reached its end of life (%v), and was not found", result)
	case errors.Is(err, wire.ErrGone):
		return failf(http.StatusServiceUnavailable, "%v", err)
	}
	return err
}

func writeError(w http.ResponseWriter, err error) {
	f := failureOf(err)
	writeJSON(w, f.Status, f)
}
