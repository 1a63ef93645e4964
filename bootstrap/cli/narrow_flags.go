//go:build linux

package cli

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/control"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// narrowFlags registers the flags by which a caller asks for less than its
// profile allows, and says whose sandbox it is. They fill in request.
func narrowFlags(cmd *cobra.Command, request *control.Request) {
	flags := cmd.Flags()
	flags.Func("lifetime", "end the sandbox after this `duration`, if that is before the profile's max_lifetime", func(text string) (err error) {
		request.Lifetime, err = spec.ParseDuration(text)
		return err
	})
	flags.Func("cpus", "a smaller `number` of CPUs than the profile's", func(text string) error {
		cpus, err := strconv.ParseFloat(text, 64)
		if inRange := cpus >= 0.001 && cpus <= 1<<30; err != nil || !inRange {
			return errors.New("write a number of CPUs above zero, such as 0.5")
		}
		request.Limits.MilliCPUs = spec.MilliCPUs(cpus)
		return nil
	})
	count := func(name, usage string, limit *int64) {
		flags.Func(name, usage, func(text string) (err error) {
			if *limit, err = strconv.ParseInt(text, 10, 64); err != nil || *limit <= 0 {
				return errors.New("write a whole number above zero, with no unit")
			}
			return nil
		})
	}
	count("memory-mib", "less memory than the profile's, in `MiB`", &request.Limits.MemoryMiB)
	count("disk-mib", "less disk space than the profile's, in `MiB`", &request.Limits.DiskMiB)
	count("pids", "a smaller `number` of processes than the profile's", &request.Limits.PIDs)
	networkRuleFlags(cmd, &request.Network)
	labelFlag(cmd, request, "label the sandbox")
	tenantFlag(cmd, request)
	snapshotFlags(cmd, request)
}

func labelFlag(cmd *cobra.Command, request *control.Request, usage string) {
	cmd.Flags().FuncP("label", "l", usage+" (`KEY=VALUE`, repeatable)", func(text string) error {
		key, value, found := strings.Cut(text, "=")
		if _, repeated := request.Labels[key]; repeated {
			return fmt.Errorf("the label %q is given twice", key)
		} else if !found {
			return errors.New("write KEY=VALUE")
		}
		if request.Labels == nil {
			request.Labels = map[string]string{}
		}
		request.Labels[key] = value
		return spec.CheckLabels(request.Labels)
	})
}

func tenantFlag(cmd *cobra.Command, request *control.Request) {
	// An empty name is refused, since it would stand for all of the caller's rights.
	cmd.Flags().Func("tenant", "act as the tenant with this `name`, and see only what is theirs", func(name string) error {
		request.Tenant = name
		return spec.CheckName(name)
	})
}
