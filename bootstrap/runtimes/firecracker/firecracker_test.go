//go:build linux

package firecracker

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/runtimes/machine"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

func TestUnpackRelease(t *testing.T) {
	// Each file holds its own name.
	release := func(names ...string) []byte {
		var packed bytes.Buffer
		zipped := gzip.NewWriter(&packed)
		w := tar.NewWriter(zipped)
		for _, name := range names {
			must(t, w.WriteHeader(&tar.Header{Name: "release-v1.16.1-x86_64/" + name, Size: int64(len(name))}))
			_, err := io.WriteString(w, name)
			must(t, err)
		}
		must(t, errors.Join(w.Close(), zipped.Close()))
		return packed.Bytes()
	}
	whole := release("firecracker-v1.16.1-x86_64.debug", "firecracker_spec-v1.16.1.yaml", "jailer-v1.16.1-x86_64", "firecracker-v1.16.1-x86_64")
	dir := t.TempDir()
	must(t, unpackRelease(bytes.NewReader(whole), spec.AMD64, dir))
	for _, name := range []string{firecrackerFile, jailerFile} {
		if content, err := os.ReadFile(filepath.Join(dir, name)); string(content) != name+"-v1.16.1-x86_64" {
			t.Errorf("%s holds %q, %v", name, content, err)
		}
	}

	for want, archive := range map[string][]byte{
		"no jailer for x86_64":      release("firecracker-v1.16.1-x86_64"),
		"no firecracker for x86_64": release("firecracker-v1.16.1-aarch64", "jailer-v1.16.1-aarch64"),
		"unexpected EOF":            whole[:len(whole)/2],
		"invalid header":            []byte("<html>not found</html>"),
	} {
		assertSays(t, unpackRelease(bytes.NewReader(archive), spec.AMD64, t.TempDir()), want)
	}
}

func TestMissingKVMIsExplained(t *testing.T) {
	assertSays(t, checkKVM(filepath.Join(t.TempDir(), "kvm")), "no working KVM")
	assertSays(t, checkKVM(os.DevNull), "not a KVM device")
}

func TestJailerCommand(t *testing.T) {
	config := machine.Config{ID: "abc", Dir: "/d", Netns: "/n", Limits: machine.Limits{DiskMiB: 16}}
	cmd := jailerCommand(design{Config: config, bundle: "/b"}, 7)
	want := "/b/jailer --resource-limit fsize=16777216 --id abc --uid 7 --gid 7 --exec-file /b/firecracker " +
		"--chroot-base-dir /d --netns /n -- --api-sock api.sock --level Error"
	if got := strings.Join(cmd.Args, " "); got != want || len(cmd.Environ()) > 0 {
		t.Errorf("got  %s with the environment %q\nwant %s", got, cmd.Environ(), want)
	}
}

func TestDisksKeepToTheLimit(t *testing.T) {
	source := t.TempDir()
	must(t, os.Mkdir(filepath.Join(source, "sub"), 0o755))
	must(t, os.WriteFile(filepath.Join(source, "sub/large"), bytes.Repeat([]byte("x"), 9<<20), 0o644))
	must(t, os.WriteFile(filepath.Join(source, "small"), []byte("content"), 0o644))
	must(t, os.Symlink("/etc/passwd", filepath.Join(source, "link")))
	config := machine.Config{
		Dir: t.TempDir(), Limits: machine.Limits{DiskMiB: 32},
		Mounts: []machine.Mount{{Source: source, Target: "/data"}, {Source: filepath.Join(source, "small"), Target: "/one"}},
	}
	must(t, writeDisks(t.Context(), config, machine.Snapshot{}))

	var total int64
	for _, name := range []string{scratchFile, mountsFile} {
		info, err := os.Stat(filepath.Join(config.Dir, name))
		must(t, err)
		total += info.Size()
		e2fsprogs(t, "e2fsck", "-fn", filepath.Join(config.Dir, name))
	}
	if total > 32<<20 || total < 31<<20 {
		t.Errorf("the disks have %d bytes together, want just under 32 MiB", total)
	}
	for request, want := range map[string]string{
		"cat /0/small": "content", "cat /1": "content", "cat /targets.json": `["/data","/one"]`, "stat /0/link": `link dest: "/etc/passwd"`,
	} {
		if got := e2fsprogs(t, "debugfs", "-R", request, filepath.Join(config.Dir, mountsFile)); !strings.Contains(got, want) {
			t.Errorf("%s gives %q, want %q", request, got, want)
		}
	}

	config.Dir, config.Limits.DiskMiB = t.TempDir(), 16
	assertSays(t, writeDisks(t.Context(), config, machine.Snapshot{}), "Raise limits.disk_mib")
}

func TestConsoleKeepsTheCauseOfAPanic(t *testing.T) {
	var c console
	_, _ = c.Write(bytes.Repeat([]byte("noise\r\n"), 10_000))
	_, _ = io.WriteString(&c, "\x1b[31mno root\r\n"+strings.Repeat("usage\r\n", 10)+"Kernel panic - not syncing\r\n"+strings.Repeat("trace\r\n", 20))
	want := "noise | no root | " + strings.Repeat("usage | ", 10) + "Kernel panic - not syncing"
	if got := c.summary(); !strings.HasSuffix(got, want) || len(got) > 2*summarySize || len(c) > consoleSize {
		t.Errorf("kept %d bytes, summed up as %q", len(c), got)
	}
}

func e2fsprogs(t *testing.T, program string, args ...string) string {
	t.Helper()
	if _, err := exec.LookPath(program); err != nil && os.Getenv("CI") != "true" {
		t.Skipf("left out: %s is not installed", program)
	}
	out, err := exec.Command(program, args...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", program, err, out)
	}
	return string(out)
}

func assertSays(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got the error %v, want one that says %q", err, want)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
