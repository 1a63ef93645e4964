//go:build linux

package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/agent/providerapi"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// amounts is a shape in the units that people write.
type amounts struct {
	CPUs      float64 `json:"cpus"`
	MemoryMiB int64   `json:"memory_mib"`
	DiskMiB   int64   `json:"disk_mib"`
}

func amountsOf(s spec.Shape) amounts { return amounts{s.CPUs(), s.MemoryMiB, s.DiskMiB} }

func (a amounts) row(label string) []string {
	return []string{label, fmt.Sprint(a.CPUs), fmt.Sprintf("%d MiB", a.MemoryMiB), fmt.Sprintf("%d MiB", a.DiskMiB)}
}

// room is a host's capacity as commands print it.
type room struct {
	Drained bool    `json:"drained"`
	Total   amounts `json:"total"`
	Used    amounts `json:"used"`
	Free    amounts `json:"free"`
	// Fault is why the host can start no sandbox at all.
	Fault  string         `json:"fault,omitempty"`
	Scarce *spec.Scarcity `json:"scarce,omitempty"`
}

func roomOf(c spec.Capacity) room {
	return room{Drained: c.Drained, Total: amountsOf(c.Total), Used: amountsOf(c.Used), Free: amountsOf(c.Free()), Fault: c.Fault, Scarce: c.Scarce}
}

func (r room) rows() [][]string {
	return [][]string{
		{"CAPACITY", "CPUS", "MEMORY", "DISK"},
		append(r.Total.row("total"), "the host's CPUs and memory and its free disk space, less the pool's reserve"),
		append(r.Used.row("used"), "reserved by running sandboxes"),
		append(r.Free.row("free"), "left for new ones"),
	}
}

func capacityCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "capacity [PROFILE]",
		Short: "Show how many more sandboxes fit on this host",
		Long: "Show what sandboxes may use on this host after the pool's reserve, and how many\n" +
			"more fit: those of a profile, or those of the shape that the flags give.",
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: completeFirst(profileNames),
	}
	shape := spec.DefaultLimits().Shape
	cpus := cmd.Flags().Float64("cpus", shape.CPUs(), "the `number` of CPUs of one sandbox")
	cmd.Flags().Int64Var(&shape.MemoryMiB, "memory-mib", shape.MemoryMiB, "the memory of one sandbox, in `MiB`")
	cmd.Flags().Int64Var(&shape.DiskMiB, "disk-mib", shape.DiskMiB, "the disk space of one sandbox, in `MiB`")
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		shape.MilliCPUs = spec.MilliCPUs(*cpus)
		switch flags := cmd.Flags(); {
		case min(shape.MilliCPUs, shape.MemoryMiB, shape.DiskMiB) <= 0:
			return &exitError{code: exitUsage, err: errors.New("--cpus, --memory-mib and --disk-mib must be above zero")}
		case len(args) > 0 && (flags.Changed("cpus") || flags.Changed("memory-mib") || flags.Changed("disk-mib")):
			return &exitError{code: exitUsage, err: errors.New("give a profile or a shape, not both")}
		}
		load, err := providerapi.Daemon().Load(cmd.Context())
		if err != nil {
			return err
		}
		fits, fault := load.Capacity.Fits(shape), load.Capacity.Fault
		if len(args) > 0 {
			profile, ok := load.Profiles[args[0]]
			if !ok {
				return fmt.Errorf("this host has no profile %q: `sandfleet status` lists them", args[0])
			}
			shape, fits, fault = profile.Shape, profile.Fits, profile.Fault
		}
		report := struct {
			Format int `json:"format"`
			room
			Shape amounts `json:"shape"`
			Fits  int64   `json:"fits"`
		}{jsonFormat, roomOf(load.Capacity), amountsOf(shape), fits}
		out := cmd.OutOrStdout()
		if *asJSON {
			return printJSON(out, report)
		}
		if err := printTable(out, append(report.rows(), report.Shape.row("one sandbox"))); err != nil {
			return err
		}
		verdict := fmt.Sprintf("Room for %d more.", report.Fits)
		switch scarce := report.Scarce; {
		case report.Drained:
			verdict = "The host is drained, and takes no new sandbox."
		case fault != "":
			verdict = "The host cannot start such a sandbox: " + fault
		case scarce != nil && scarce.Sandboxes == fits:
			verdict += " What runs out first is " + scarce.What + "."
		}
		_, err = fmt.Fprintf(out, "\n%s\n", verdict)
		return err
	}
	return cmd
}
