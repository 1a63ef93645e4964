//go:build linux

package cli

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/control"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/events"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

func eventsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "events [SANDBOX]",
		Short:             "Show who started, ran and ended what",
		Long:              "Show the events of your sandboxes, or as root of everyone's, oldest first.",
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: completeFirst(sandboxNames),
	}
	request := control.Request{Op: control.OpEvents}
	tenantFlag(cmd, &request)
	cmd.Flags().BoolVarP(&request.Follow, "follow", "f", false, "wait for more events")
	cmd.Flags().Func("since", "only the last `duration`, such as 10m", func(text string) error {
		age, err := spec.ParseDuration(text)
		request.Since = time.Now().Add(-age)
		return err
	})
	asJSON := cmd.Flags().Bool("json", false, "print a line of JSON for each event")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) > 0 {
			request.Target = args[0]
		}
		out := cmd.OutOrStdout()
		return exitFor(readStream(cmd.Context(), request, func(e events.Event) error {
			if *asJSON {
				return json.NewEncoder(out).Encode(e)
			}
			return printEvent(out, e)
		}))
	}
	return cmd
}

func printEvent(w io.Writer, e events.Event) error {
	owner, by := "-", "the host"
	if e.Sandbox != "" {
		owner = ownerName(e.Owner)
	}
	if e.By != nil && e.By.Via != "" {
		by = "the API"
	} else if e.By != nil {
		by = userName(e.By.UID)
	}
	line := fmt.Sprintf("%s  %-7s  %-12s  %s  %s  by %s  %s", e.Time.Format("2006-01-02T15:04:05.000Z"),
		e.Kind, cmp.Or(e.Sandbox, "-"), cmp.Or(e.Name, "-"), owner, by, e.Detail())
	_, err := fmt.Fprintln(w, strings.TrimSpace(line))
	return err
}

var errStreamCut = errors.New("the agent stopped before the end of its answer: try again")

// readStream passes each line of the daemon's answer to each. A stream that is
// followed goes on after a restart of the daemon.
func readStream[T any](ctx context.Context, request control.Request, each func(T) error) error {
	for {
		_, stream, err := control.Ask(ctx, request)
		if err != nil {
			return err
		}
		err = readLines(stream, &request.Since, each)
		if _ = stream.Close(); !request.Follow || !errors.Is(err, errStreamCut) {
			return err
		}
	}
}

// readLines advances since past the time of each line, so that a new request
// repeats none.
func readLines[T any](stream io.Reader, since *time.Time, each func(T) error) error {
	for lines := bufio.NewReader(stream); ; {
		line, err := lines.ReadBytes('\n')
		if err != nil {
			return errStreamCut
		}
		var value T
		var common struct {
			control.StreamEnd
			Time time.Time `json:"time"`
		}
		switch err := errors.Join(json.Unmarshal(line, &common), json.Unmarshal(line, &value)); {
		case err != nil:
			return fmt.Errorf("read the agent's answer: %w", err)
		case common.Error != "":
			return errors.New(common.Error)
		case common.End:
			return nil
		case !common.Time.Before(*since):
			*since = common.Time.Add(time.Nanosecond)
		}
		if err := each(value); err != nil {
			return err
		}
	}
}
