//go:build linux

package pool

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/access"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/layout"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/store"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// groupsByOutput returns the name of each group that is set, keyed by the record's output
// that holds its GID.
func groupsByOutput(groups spec.Access) map[string]string {
	names := map[string]string{access.OutputGroup: groups.Group, access.OutputReadOnlyGroup: groups.ReadOnlyGroup}
	maps.DeleteFunc(names, func(_, name string) bool { return name == "" })
	return names
}

// GroupDifferences compares groups with their recorded numbers, by which callers
// are checked.
func GroupDifferences(ctx context.Context, groups spec.Access, outputs map[string]string) []string {
	var differences []string
	for output, name := range groupsByOutput(groups) {
		if gid, err := lookUpGroup(ctx, name); err != nil || gid != outputs[output] {
			differences = append(differences, fmt.Sprintf("the group %q is missing or has another number", name))
		}
	}
	slices.Sort(differences)
	return differences
}

// EnsureGroups creates the groups that are missing, and returns their numbers
// as outputs.
func EnsureGroups(ctx context.Context, groups spec.Access) (map[string]string, error) {
	outputs := map[string]string{}
	for output, name := range groupsByOutput(groups) {
		gid, err := ensureGroup(ctx, name)
		if err != nil {
			return nil, spec.Fail(fmt.Sprintf("create the group %q", name), err, "Create it on the host, then apply again.")
		}
		outputs[output] = gid
	}
	return outputs, nil
}

func ensureGroup(ctx context.Context, name string) (string, error) {
	if err := spec.CheckGroup(name); err != nil {
		return "", err
	}
	if gid, err := lookUpGroup(ctx, name); err == nil {
		return gid, nil
	}
	marker := filepath.Join(layout.Groups, name)
	if err := store.WriteFile(marker, nil, 0o600); err != nil {
		return "", err
	}
	if _, err := run(ctx, "groupadd", "--system", name); err != nil {
		return "", errors.Join(err, store.Remove(marker))
	}
	return lookUpGroup(ctx, name)
}

// lookUpGroup falls back on getent, because a static program reads only
// /etc/group and knows nothing of a directory service.
func lookUpGroup(ctx context.Context, name string) (string, error) {
	if group, err := user.LookupGroup(name); err == nil {
		return group.Gid, nil
	}
	entry, err := run(ctx, "getent", "group", name)
	if fields := strings.Split(entry, ":"); err == nil && len(fields) > 2 {
		return fields[2], nil
	}
	return "", errors.New("there is no such group")
}

func removeGroups(ctx context.Context) error {
	made, _ := os.ReadDir(layout.Groups)
	for _, entry := range made {
		if _, err := user.LookupGroup(entry.Name()); err == nil {
			// A group that has become someone's primary one is theirs now, and stays.
			_, _ = run(ctx, "groupdel", entry.Name())
		}
	}
	return ctx.Err()
}

// run also looks in /usr/sbin, which the PATH of an SSH command may lack.
func run(ctx context.Context, name string, args ...string) (string, error) {
	if _, err := exec.LookPath(name); err != nil {
		name = "/usr/sbin/" + name
	}
	output, err := exec.CommandContext(ctx, name, args...).CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("%s: %w: %s", name, err, bytes.TrimSpace(output))
	}
	return string(output), nil
}
