//go:build linux

package fleet_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
)

// mitogenPlugins is where the ansible-mitogen package puts its strategies.
const mitogenPlugins = "/usr/lib/python3/dist-packages/ansible_mitogen/plugins/strategy"

func installAnsible() {
	packages := []map[string]string{{"ansible-playbook": "ansible-core"}}
	if !haveMitogen() {
		packages = append(packages, map[string]string{mitogenPlugins: "ansible-mitogen"})
	}
	for _, wanted := range packages {
		// Without Ansible its first run fails; without Mitogen that row is left out.
		if err := lab.Install(wanted); err != nil {
			fmt.Fprintln(os.Stderr, err)
		}
	}
}

func haveMitogen() bool {
	_, err := os.Stat(mitogenPlugins)
	return err == nil
}

// ansible runs the playbook with one strategy. Each strategy has files and
// rules of its own on the hosts, so that each has a first run.
type ansible struct {
	strategy, dir string
	hosts         []*lab.Host
}

func newAnsible(b *testing.B, strategy string, hosts []*lab.Host, port int) *ansible {
	b.Helper()
	dir, err := os.MkdirTemp("", "ansible") //nolint:usetesting // b.TempDir is too long for ssh's control sockets
	must(b, err)
	b.Cleanup(func() { _ = os.RemoveAll(dir) })
	var inventory, knownHosts strings.Builder
	for _, host := range hosts {
		inventory.WriteString(host.Address + "\n")
		knownHosts.WriteString(host.KnownHosts() + "\n")
	}
	config := fmt.Sprintf(`[defaults]
inventory = %[1]s/inventory
forks = %[2]d
strategy = %[3]s
strategy_plugins = %[4]s
remote_port = %[7]d
remote_user = %[5]s
private_key_file = %[6]s
interpreter_python = /usr/bin/python3
timeout = 60
gather_timeout = 60
[ssh_connection]
pipelining = true
control_path_dir = %[1]s/control
ssh_args = -F none -o ControlMaster=auto -o ControlPersist=60s -o KexAlgorithms=curve25519-sha256 -o Ciphers=aes128-gcm@openssh.com -o UserKnownHostsFile=%[1]s/known_hosts
`, dir, len(hosts), strategy, mitogenPlugins, lab.Login, lab.ClientKey(b).File, port)
	for name, text := range map[string]string{"inventory": inventory.String(), "known_hosts": knownHosts.String(), "ansible.cfg": config} {
		must(b, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	return &ansible{strategy, dir, hosts}
}

// play runs the playbook, which must make that many changes on every host.
func (a *ansible) play(b *testing.B, changes int) error {
	b.Helper()
	cmd := exec.Command("ansible-playbook", "testdata/playbook.yml", "-e", "run="+a.strategy, "-e", "runsc="+lab.OldGVisor.File(b, lab.Runsc))
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + a.dir, "LC_ALL=C.UTF-8", "ANSIBLE_CONFIG=" + filepath.Join(a.dir, "ansible.cfg")}
	result := lab.Capture(b, cmd)
	if result.Code != 0 || strings.Count(result.Stdout, fmt.Sprintf("changed=%d ", changes)) != len(a.hosts) {
		return fmt.Errorf("ansible-playbook with the strategy %s, expecting %d changes: %s", a.strategy, changes, result)
	}
	return nil
}

// disconnect makes the next run log in anew, as a pipeline's would and ours does.
func (a *ansible) disconnect(b *testing.B) {
	b.Helper()
	sockets, err := filepath.Glob(filepath.Join(a.dir, "control", "*"))
	must(b, err)
	for _, socket := range sockets {
		lab.Capture(b, exec.Command("ssh", "-F", "none", "-S", socket, "-O", "exit", "host"))
	}
}
