//go:build linux

package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/eventlog"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/policy"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/control"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// egressQueryFlags returns a function that reads the flags once they are parsed.
func egressQueryFlags(cmd *cobra.Command) func(args []string) (eventlog.Query, error) {
	sandbox := cmd.Flags().String("sandbox", "", "only the sandbox with this `ID`, or the running one with this name")
	since := cmd.Flags().Duration("since", 0, "only the last `duration`, such as 10m")
	return func(args []string) (eventlog.Query, error) {
		query := eventlog.Query{Sandbox: idOfName(cmd.Context(), *sandbox)}
		if *since > 0 {
			query.Since = time.Now().Add(-*since)
		}
		if len(args) == 0 {
			return query, nil
		}
		query.Policy = args[0]
		return query, egress.CheckKnown(query.Policy)
	}
}

// idOfName returns the ID of the one running sandbox with a name, or else the name.
func idOfName(ctx context.Context, name string) string {
	if name == "" {
		return ""
	}
	running, _ := listSandboxes(ctx, false) // the log can be read while the daemon is down
	if named := slices.DeleteFunc(running, func(s control.Sandbox) bool { return s.Name != name }); len(named) == 1 {
		return named[0].ID
	}
	return name
}

func egressLogCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "log [POLICY]",
		Short:             "Show allowed and refused lookups, connections and requests",
		Long:              "Show allowed and refused lookups, connections and requests. Anyone but root sees\nonly what was refused to their own sandboxes.",
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: completeFirst(policyNames),
	}
	readQuery := egressQueryFlags(cmd)
	asJSON := cmd.Flags().Bool("json", false, "print a line of JSON for each event")
	follow := cmd.Flags().BoolP("follow", "f", false, "wait for more events")
	refused := cmd.Flags().Bool("refused", false, "only what was refused")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		query, err := readQuery(args)
		if err != nil {
			return err
		}
		out := cmd.OutOrStdout()
		query.Follow = *follow
		show := func(event eventlog.Event) error {
			switch {
			case *refused && event.Verdict != eventlog.Refused, query.Policy != "" && query.Policy != event.Policy:
				return nil
			case *asJSON:
				return json.NewEncoder(out).Encode(event)
			}
			return printEgressEvent(out, event)
		}
		if os.Geteuid() != 0 {
			request := control.Request{Op: control.OpRefusals, Target: query.Sandbox, Since: query.Since, Follow: query.Follow}
			return exitFor(readStream(cmd.Context(), request, show))
		}
		if counters, err := egress.Counters(); err == nil && counters.Expired+counters.Lost > 0 {
			cmd.PrintErrf("sandfleet: %d older events have been overwritten, and %d were lost\n", counters.Expired, counters.Lost)
		}
		return egress.Events(cmd.Context(), query, show)
	}
	return cmd
}

func printEgressEvent(w io.Writer, e eventlog.Event) error {
	what, why := e.Name, e.Policy+" "+e.Rule+": "+e.Reason
	switch {
	case e.Kind == eventlog.Dropped:
		what, why = fmt.Sprint(e.Count, " events"), "over the sandbox's log rate"
	case e.Kind == eventlog.Lookup:
		what += " " + e.Protocol
	case e.Kind == eventlog.Request:
		what = e.Destination().String()
	case e.Port == 0:
		what = cmp.Or(e.Name, e.Address.String()) + "/" + e.Protocol
	default:
		what = net.JoinHostPort(cmp.Or(e.Name, e.Address.String()), strconv.Itoa(int(e.Port))) + "/" + e.Protocol
	}
	if e.Name != "" && e.Address.IsValid() {
		what += " at " + e.Address.String()
	}
	_, err := fmt.Fprintf(w, "%s  %s  %-7s  %-10s  %s  (%s)\n",
		e.Time.Format("2006-01-02T15:04:05.000Z"), e.Sandbox, e.Verdict, e.Kind, spec.Printable(what), spec.Printable(why))
	return err
}

func egressSuggestCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "suggest [POLICY]",
		Short: "Print the smallest allow list for the traffic in the log",
		Long: `Print, as HCL, the smallest allow list that covers every connection that this
host's log shows as let through. Run your workloads under mode = "audit" first.
For names in the policy's requests, it also prints each method and path.
The list holds whatever they did, wanted or not: read it before you commit it.`,
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: completeFirst(policyNames),
		PreRunE:           egressNeedsRoot,
	}
	readQuery, asJSON := egressQueryFlags(cmd), jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		query, err := readQuery(args)
		if err != nil {
			return err
		}
		var flows []policy.Flow
		var requests []policy.Sent
		var dropped uint64
		err = egress.Events(cmd.Context(), query, func(e eventlog.Event) error {
			if protocols, _ := policy.ParseProtocols(e.Protocol); e.Verdict != eventlog.Refused && e.Kind == eventlog.Connection && len(protocols) == 1 {
				flows = append(flows, policy.Flow{Name: e.Name, Unnamed: e.Unnamed, Addr: e.Address, Protocol: protocols[0], Port: e.Port})
			} else if e.Verdict != eventlog.Refused && e.Kind == eventlog.Request {
				requests = append(requests, policy.Sent{Destination: e.Destination(), Credential: e.Credential})
			} else if e.Verdict != eventlog.Refused {
				dropped += e.Count
			}
			return nil
		})
		if err != nil {
			return err
		}
		if dropped > 0 {
			cmd.PrintErrf("sandfleet: %d events were over the log rate, so this list may be incomplete\n", dropped)
		}
		for _, name := range policy.Unresolved(flows) {
			cmd.PrintErrf("sandfleet: %s was used only without TCP, so this list has its address: add a domain rule for it to resolve\n", name)
		}
		rules, requestRules := policy.Suggest(flows), policy.SuggestRequests(requests)
		if *asJSON {
			return printJSON(cmd.OutOrStdout(), map[string]any{"format": jsonFormat,
				"allow": append([]spec.EgressRule{}, rules...), "requests": append([]spec.RequestRule{}, requestRules...)})
		}
		_, err = io.WriteString(cmd.OutOrStdout(), policy.HCL(rules)+policy.RequestsHCL(requestRules))
		return err
	}
	return cmd
}
