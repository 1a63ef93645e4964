//go:build linux

package cli

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/spf13/cobra"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/runtimes/machine"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/control"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/evidence"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

func evidenceCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "evidence SANDBOX",
		Short: "Show what a sandbox did, also after it has ended",
		Long: `Show the programs that a sandbox started, the files that it opened for writing,
the connections that it made and the egress verdicts, in order. Its profile must
have evidence = true. Only gVisor reports from inside: under another runtime
it shows the sandbox's life cycle and its network.`,
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: completeFirst(sandboxNames),
	}
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		_, file, err := control.Ask(cmd.Context(), control.Request{Op: control.OpEvidence, Target: args[0]})
		if err != nil {
			return exitFor(err)
		}
		defer file.Close()
		report, err := evidence.Read(file)
		if err != nil {
			return exitFor(err)
		}
		if *asJSON {
			return printJSON(os.Stdout, report)
		}
		return printEvidence(os.Stdout, report)
	}
	return cmd
}

func printEvidence(w io.Writer, report evidence.Report) error {
	heading := fmt.Sprintf("Sandbox %s, profile %s, on %s\n", report.ID, report.Profile, report.Runtime)
	if !slices.Contains(report.Recorded, machine.EventExec) {
		heading += "This evidence has only lifecycle and network, not programs or files.\n"
	}
	if !report.Ended {
		heading += "No end is recorded: the sandbox still runs or is paused, or its supervisor was killed.\n"
	}
	if report.Dropped > 0 {
		heading += fmt.Sprintf("%d events were dropped.\n", report.Dropped)
	}
	rows := [][]string{{"TIME", "KIND", "PID", "WHAT"}}
	for _, event := range report.Events {
		pid := "-"
		if event.PID != 0 {
			pid = strconv.Itoa(event.PID)
		}
		rows = append(rows, []string{event.Time.UTC().Format("2006-01-02T15:04:05.000Z"), string(event.Kind), pid, describeEvent(event)})
	}
	_, err := fmt.Fprintln(w, heading)
	return errors.Join(err, printTable(w, rows))
}

func describeEvent(event machine.Event) string {
	switch event.Kind {
	case machine.EventExec:
		return quoteWords(event.Path) + ": " + quoteWords(event.Args...)
	case machine.EventOpen:
		return quoteWords(event.Path)
	case machine.EventConnect:
		return quoteWords(event.Address)
	case machine.EventEgress:
		return fmt.Sprintf("%s %s (%s)", event.Verdict, quoteWords(event.Address), spec.Printable(event.Detail))
	case machine.EventDropped:
		return spec.Printable(fmt.Sprintf("%d events %s", event.Count, event.Detail))
	default:
		return strings.TrimSpace(spec.Printable(event.Detail) + " " + quoteWords(event.Args...))
	}
}

// quoteWords keeps a workload's words from forging a line or steering the terminal.
func quoteWords(words ...string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = word
		if word == "" || strings.ContainsFunc(word, func(r rune) bool { return r == ' ' || r == '"' || !unicode.IsPrint(r) }) {
			quoted[i] = strconv.Quote(word)
		}
	}
	return strings.Join(quoted, " ")
}
