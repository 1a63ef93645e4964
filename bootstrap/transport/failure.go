package transport

import (
	"context"
	"errors"
	"strings"
	"sync"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// fail cleans the cause, which often quotes the host.
func fail(code spec.Code, step string, cause error, remedy string) error {
	failure := spec.Fail(step, cause, remedy).With(code)
	failure.Cause = spec.Printable(failure.Cause)
	return failure
}

// amend returns a copy with more context: a bastion's failure is shared.
func amend(failure *spec.Failure, beforeStep, afterCause string) error {
	amended := *failure
	amended.Step, amended.Cause = beforeStep+amended.Step, amended.Cause+afterCause
	return &amended
}

// interrupted explains why ctx has ended.
func interrupted(ctx context.Context, step string) error {
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return fail(spec.Unreachable, step, ctx.Err(), "Check the host, or allow more time in the resource's timeouts.")
	}
	return ctx.Err()
}

// tail keeps the end of what is written to it, for an error message.
type tail struct {
	mu   sync.Mutex
	text []byte
}

func (t *tail) Write(p []byte) (int, error) {
	const keep = 600
	t.mu.Lock()
	defer t.mu.Unlock()
	t.text = append(t.text, p[max(0, len(p)-keep):]...)
	t.text = t.text[max(0, len(t.text)-keep):]
	return len(p), nil
}

// String is the text on one line.
func (t *tail) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return strings.Join(strings.Fields(string(t.text)), " ")
}
