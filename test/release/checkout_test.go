//go:build linux

// Package release_test gets the provider in the two ways that users do, from a
// release and through "make install", and uses it outside the checkout.
package release_test

import (
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/sandfleet/terraform-provider-sandfleet/test/harness"
	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
)

const (
	version  = "1.2.3"
	platform = "linux_" + runtime.GOARCH
	prefix   = "terraform-provider-sandfleet_" + version + "_"
)

func TestMain(m *testing.M) {
	if !lab.Entered() && os.Geteuid() == 0 {
		if err := fetchTools(); err != nil {
			log.Fatal(err)
		}
	}
	harness.Main(m)
}

// fetchTools gets all that make would fetch, since the lab has no network.
func fetchTools() error {
	for _, name := range []string{"goreleaser", "terraform", "tofu"} {
		if _, err := harness.InstallTool("../..", name); err != nil {
			return err
		}
	}
	if err := lab.Install(map[string]string{"gpg": "gnupg", "gpg-agent": "gnupg", "qemu-aarch64-static": "qemu-user-static"}); err != nil {
		return err
	}
	return exec.Command("go", "mod", "download").Run()
}

// clone copies the files that git knows or would add, so that make has a fresh
// checkout to write in.
func clone(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	run(t, harness.Root(t), nil, "sh", "-ec",
		`git -c safe.directory="$PWD" ls-files -z --cached --others --exclude-standard | tar -c --null --ignore-failed-read -T - | tar -x --touch -C "$0"`, dir)
	return dir
}

// run returns the output of a command that must succeed.
func run(t *testing.T, dir string, env []string, argv ...string) string {
	t.Helper()
	cmd := exec.Command(argv[0], argv[1:]...)
	// The make that runs these tests would pass its own variables down.
	cmd.Dir, cmd.Env = dir, append(append(os.Environ(), "MAKEFLAGS="), env...)
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", strings.Join(argv, " "), err, out, &stderr)
	}
	return string(out)
}

func read(t *testing.T, path ...string) []byte {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(path...))
	check(t, err)
	return data
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
