package spec

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
)

// Event is one line of an answer. The last has Done set.
type Event struct {
	Progress string          `json:"progress,omitempty"`
	Done     bool            `json:"done,omitempty"`
	Failure  *Failure        `json:"failure,omitempty"`
	Result   json.RawMessage `json:"result,omitempty"`
}

// An agent is not trusted, so its answers are bounded.
const (
	maxEventBytes  = 1 << 20
	maxAnswerBytes = 16 << 20
)

// ErrGarbage is in the error for an answer that breaks the protocol.
var ErrGarbage = errors.New("the agent's answer makes no sense")

// ReadEvents reads an answer into result, or returns its Failure. All text is
// made Printable, but for what is inside the result.
func ReadEvents(body io.Reader, result any, progress func(string)) error {
	limited := &io.LimitedReader{R: body, N: maxAnswerBytes}
	lines := bufio.NewScanner(limited)
	lines.Buffer(nil, maxEventBytes)
	for lines.Scan() && lines.Err() == nil {
		var event Event
		switch {
		case json.Unmarshal(lines.Bytes(), &event) != nil:
			return fmt.Errorf("%w: it is not JSON", ErrGarbage)
		case !event.Done:
			progress(Printable(event.Progress))
		case event.Failure != nil:
			f := event.Failure
			return &Failure{Code: f.Code, Step: Printable(f.Step), Cause: Printable(f.Cause), Remedy: Printable(f.Remedy)}
		case json.Unmarshal(event.Result, result) != nil:
			return fmt.Errorf("%w: its result has the wrong form", ErrGarbage)
		default:
			return nil
		}
	}
	switch err := lines.Err(); {
	case errors.Is(err, bufio.ErrTooLong) || limited.N == 0:
		return fmt.Errorf("%w: it is too long", ErrGarbage)
	case err != nil:
		return err
	}
	return fmt.Errorf("%w: it has no result", ErrGarbage)
}
