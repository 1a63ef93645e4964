//go:build linux

package events

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/coreos/go-systemd/v22/journal"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// Detail says what happened, in one line that is safe to show.
func (e Event) Detail() string {
	var text string
	switch e.Kind {
	case Start:
		text = "profile " + e.Profile
	case Run:
		text = fmt.Sprintf("%q", e.Command)
		if e.User != "" {
			text += " as " + e.User
		}
	case Extend:
		text = "until " + e.Deadline.UTC().Format(time.RFC3339)
	case Pause, Snapshot:
		text = e.Message
	case End:
		text = string(e.Outcome)
		if e.Message != "" {
			text += ": " + e.Message
		} else if e.ExitCode != nil {
			text += " with code " + strconv.Itoa(*e.ExitCode)
		}
	}
	return spec.Printable(text)
}

type journalEntry struct {
	message string
	fields  map[string]string
}

// toJournal is a queue, because a send blocks while the journal is stalled.
var toJournal = sync.OnceValue(func() chan<- journalEntry {
	entries := make(chan journalEntry, 1024)
	go func() {
		for entry := range entries {
			// The supervisors' units drop every priority below this one.
			_ = journal.Send(entry.message, journal.PriNotice, entry.fields) // the file has the event too
		}
	}()
	return entries
})

// copyToJournal does nothing in a process that systemd has not connected to the journal.
func copyToJournal(e Event, line []byte) {
	if os.Getenv("JOURNAL_STREAM") == "" {
		return
	}
	entry := journalEntry{
		message: strings.TrimSpace(fmt.Sprintf("%s %s %s", e.Kind, e.Sandbox, e.Detail())),
		fields: map[string]string{
			"SYSLOG_IDENTIFIER": "sandfleet-events",
			"SANDFLEET_SANDBOX": e.Sandbox,
			"SANDFLEET_TENANT":  e.Tenant,
			"SANDFLEET_EVENT":   string(line),
		},
	}
	select {
	case toJournal() <- entry:
	default:
	}
}
