//go:build linux

package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/agent"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/agent/providerapi"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// The states of a host and of its resources, as in Terraform.
const (
	stateReady   = "ready"
	stateDrained = "drained"
	stateDrifted = "drifted"
)

// hostStatus is what `status --json` prints.
type hostStatus struct {
	Format       int                        `json:"format"`
	State        string                     `json:"state"`
	Host         string                     `json:"host"`
	Pool         string                     `json:"pool"`
	Labels       map[string]string          `json:"labels"`
	Version      string                     `json:"version"`
	Architecture string                     `json:"architecture"`
	Kernel       string                     `json:"kernel"`
	KVM          bool                       `json:"kvm"`
	Advisories   []string                   `json:"advisories"`
	Capacity     room                       `json:"capacity"`
	Resources    []resourceStatus           `json:"resources"`
	Profiles     map[string]profileStatus   `json:"profiles"`
	Policies     map[string]spec.PolicyLoad `json:"egress_policies"`
	// Tenants has the sandboxes of Unix users under the name "".
	Tenants map[string]tenantStatus `json:"tenants"`
}

type resourceStatus struct {
	Kind     spec.Kind `json:"kind"`
	Name     string    `json:"name"`
	State    string    `json:"state"`
	Reason   string    `json:"reason"`
	Warnings []string  `json:"warnings,omitempty"`
}

type profileStatus struct {
	spec.ProfileLoad
	Shape amounts `json:"shape"`
}

type tenantStatus struct {
	spec.TenantLoad
	Reserved amounts `json:"reserved"`
}

func statusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show this host at a glance",
		Long: "Show what is on this host, whether it is as Terraform left it, and its load.\n" +
			"The exit code is 1 if anything has drifted, except with --prometheus.",
		Args: cobra.NoArgs,
	}
	asJSON := jsonFlag(cmd)
	prometheus := cmd.Flags().Bool("prometheus", false, "print metrics for node_exporter's textfile collector")
	cmd.MarkFlagsMutuallyExclusive("json", "prometheus")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		status, err := readStatus(cmd.Context())
		if err != nil {
			return err
		}
		status.Version = cmd.Root().Version
		switch out := cmd.OutOrStdout(); {
		case *prometheus:
			return status.printMetrics(out)
		case *asJSON:
			err = printJSON(out, status)
		default:
			err = status.print(out)
		}
		if err == nil && status.State == stateDrifted {
			return &exitError{code: exitFailure}
		}
		return err
	}
	return cmd
}

// readStatus observes the host directly when run as root, so that it can show why
// the daemon is down.
func readStatus(ctx context.Context) (hostStatus, error) {
	reader := providerapi.Daemon()
	if os.Geteuid() == 0 {
		reader.Report = agent.NewReconciler().Report
	}
	report, err := reader.Report(ctx)
	if err != nil {
		return hostStatus{}, err
	}
	pool, found := report.Find(spec.KindPool, "")
	if !found {
		return hostStatus{}, spec.Fail("", errors.New("this machine is in no pool"), "Add it to a sandfleet_host_pool, and apply.")
	}
	load, err := reader.Load(ctx)
	if err != nil && len(pool.Differences) == 0 {
		return hostStatus{}, err
	}
	return statusOf(pool, report, load), nil
}

func statusOf(pool spec.Object, report spec.Report, load spec.Load) hostStatus {
	status := hostStatus{
		Format: jsonFormat, State: stateReady, Host: pool.Outputs[spec.OutputHost], Pool: pool.Name, Labels: map[string]string{},
		Architecture: report.Facts.Architecture, Kernel: report.Facts.Kernel, KVM: report.Facts.KVM,
		Advisories: append([]string{}, report.Facts.Advisories...),
		Capacity:   roomOf(load.Capacity), Profiles: map[string]profileStatus{}, Policies: load.Policies, Tenants: map[string]tenantStatus{},
	}
	_ = json.Unmarshal([]byte(pool.Outputs[spec.OutputLabels]), &status.Labels) // absent without labels
	if load.Capacity.Drained {
		status.State = stateDrained
	}
	for _, object := range report.Objects {
		resource := resourceStatus{Kind: object.Kind, Name: object.Name, State: stateReady, Reason: strings.Join(object.Differences, "; "), Warnings: object.Warnings}
		if resource.Reason != "" {
			resource.State, status.State = stateDrifted, stateDrifted
		}
		status.Resources = append(status.Resources, resource)
	}
	for name, profile := range load.Profiles {
		status.Profiles[name] = profileStatus{profile, amountsOf(profile.Shape)}
	}
	for name, tenant := range load.Tenants {
		status.Tenants[name] = tenantStatus{tenant, amountsOf(tenant.Reserved)}
	}
	return status
}

func (s hostStatus) print(w io.Writer) error {
	summary := [][]string{
		{"Host", fmt.Sprintf("%s in pool %s: %s", s.Host, s.Pool, s.State)},
		{"Labels", cmp.Or(formatLabels(s.Labels), "none")},
		{"System", fmt.Sprintf("%s, Linux %s, %s, agent %s", s.Architecture, s.Kernel, map[bool]string{true: "KVM", false: "no KVM"}[s.KVM], s.Version)},
	}
	for _, advisory := range s.Advisories {
		summary = append(summary, []string{"Advisory", advisory})
	}
	resources := [][]string{{"RESOURCE", "NAME", "STATE"}}
	for _, r := range s.Resources {
		resources = append(resources, []string{string(r.Kind), r.Name, strings.TrimSuffix(r.State+": "+r.Reason, ": ")})
		for _, warning := range r.Warnings {
			summary = append(summary, []string{"Warning", fmt.Sprintf("%s %s: %s", r.Kind, r.Name, warning)})
		}
	}
	profiles := [][]string{{"PROFILE", "RUNNING", "WARM", "ROOM FOR"}}
	for _, name := range slices.Sorted(maps.Keys(s.Profiles)) {
		p := s.Profiles[name]
		profiles = append(profiles, []string{name, strconv.Itoa(p.Running), strconv.Itoa(p.Warm), strconv.FormatInt(p.Fits, 10)})
	}
	tenants := [][]string{{"TENANT", "RUNNING", "MEMORY IN USE"}}
	for _, name := range slices.Sorted(maps.Keys(s.Tenants)) {
		if t := s.Tenants[name]; name != "" {
			tenants = append(tenants, []string{name, strconv.Itoa(t.Running), fmt.Sprintf("%d MiB", t.MemoryBytes>>20)})
		}
	}
	rows := summary
	for _, table := range [][][]string{resources, s.Capacity.rows(), profiles, tenants} {
		if len(table) > 1 { // an empty row also starts new columns
			rows = slices.Concat(rows, [][]string{nil}, table)
		}
	}
	return printTable(w, rows)
}
