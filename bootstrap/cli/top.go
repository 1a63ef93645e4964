//go:build linux

package cli

import (
	"cmp"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/control"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// topReport is what `top --json` prints. The busiest come first.
type topReport struct {
	Format    int          `json:"format"`
	Seconds   float64      `json:"seconds"`
	Sandboxes []topSandbox `json:"sandboxes"`
	Owners    []topOwner   `json:"owners"`
}

type topSandbox struct {
	sandboxReport
	// CPUs is how many it kept busy during the interval, on average.
	CPUs float64 `json:"cpus"`
}

type topOwner struct {
	Tenant string `json:"tenant,omitempty"`
	// UID is for the sandboxes that belong to no tenant.
	UID         *uint32 `json:"owner_uid,omitempty"`
	Sandboxes   int     `json:"sandboxes"`
	CPUs        float64 `json:"cpus"`
	MemoryBytes int64   `json:"memory_bytes"`

	owner control.Owner
}

func topCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "top",
		Short: "Show the CPU and memory that your sandboxes really use",
		Args:  cobra.NoArgs,
	}
	request := control.Request{Op: control.OpList, Usage: true}
	labelFlag(cmd, &request, "only the sandboxes with a label")
	tenantFlag(cmd, &request)
	interval := time.Second
	cmd.Flags().Func("interval", "measure the CPU over this `duration` (default 1s)", func(text string) (err error) {
		interval, err = spec.ParseDuration(text)
		return err
	})
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		began := time.Now()
		before, _, err := control.Ask(cmd.Context(), request)
		if err != nil {
			return exitFor(err)
		}
		time.Sleep(interval)
		elapsed := time.Since(began)
		after, _, err := control.Ask(cmd.Context(), request)
		if err != nil {
			return exitFor(err)
		}
		report := topOf(before.Sandboxes, inUse(after.Sandboxes), elapsed)
		if *asJSON {
			return exitFor(printJSON(cmd.OutOrStdout(), report))
		}
		return exitFor(report.print(cmd.OutOrStdout()))
	}
	return cmd
}

func topOf(before, after []control.Sandbox, elapsed time.Duration) topReport {
	thousandths := func(x float64) float64 { return math.Round(x*1000) / 1000 }
	spent := map[string]float64{}
	for _, s := range before {
		spent[s.ID] = s.Usage.CPUSeconds
	}
	report := topReport{Format: jsonFormat, Seconds: thousandths(elapsed.Seconds()), Sandboxes: []topSandbox{}, Owners: []topOwner{}}
	for _, s := range after {
		cpus := thousandths(max(s.Usage.CPUSeconds-spent[s.ID], 0) / elapsed.Seconds())
		report.Sandboxes = append(report.Sandboxes, topSandbox{reportOf(s), cpus})
		i := slices.IndexFunc(report.Owners, func(o topOwner) bool { return o.owner.Is(s.Owner) })
		if i < 0 {
			i, report.Owners = len(report.Owners), append(report.Owners, topOwner{Tenant: s.Tenant, owner: s.Owner})
		}
		owner := &report.Owners[i]
		owner.Sandboxes, owner.CPUs, owner.MemoryBytes = owner.Sandboxes+1, thousandths(owner.CPUs+cpus), owner.MemoryBytes+s.Usage.MemoryBytes
		if s.Tenant == "" {
			owner.UID = &s.UID
		}
	}
	slices.SortStableFunc(report.Sandboxes, func(a, b topSandbox) int { return cmp.Compare(b.CPUs, a.CPUs) })
	slices.SortStableFunc(report.Owners, func(a, b topOwner) int { return cmp.Compare(b.CPUs, a.CPUs) })
	return report
}

func (r topReport) print(w io.Writer) error {
	rows := [][]string{{"ID", "NAME", "PROFILE", "OWNER", "CPUS", "MEMORY", "CPU TIME"}}
	for _, s := range r.Sandboxes {
		rows = append(rows, []string{
			s.ID, cmp.Or(s.Name, "-"), s.Profile, ownerName(s.Owner),
			fmt.Sprintf("%.2f of %g", s.CPUs, s.Limits.CPUs),
			fmt.Sprintf("%d of %d MiB", s.Usage.MemoryBytes>>20, s.Limits.MemoryMiB),
			fmt.Sprintf("%.1fs", s.Usage.CPUSeconds),
		})
	}
	rows = append(rows, nil, []string{"OWNER", "SANDBOXES", "CPUS", "MEMORY"})
	for _, o := range r.Owners {
		rows = append(rows, []string{ownerName(o.owner), strconv.Itoa(o.Sandboxes), fmt.Sprintf("%.2f", o.CPUs), fmt.Sprintf("%d MiB", o.MemoryBytes>>20)})
	}
	return printTable(w, rows)
}
