//go:build linux

package image_test

import (
	"bytes"
	"encoding/json"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/creack/pty"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
	"github.com/sandfleet/terraform-provider-sandfleet/test/harness"
	it "github.com/sandfleet/terraform-provider-sandfleet/test/imagetest"
	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
)

type report struct {
	Format int
	Path   string
	Digest string
}

func buildCommand(t *testing.T, args ...string) *exec.Cmd {
	return exec.CommandContext(t.Context(), harness.Agent(t), append([]string{"image", "build"}, args...)...)
}

func buildJSON(t *testing.T, args ...string) (r report) {
	t.Helper()
	result := lab.Capture(t, buildCommand(t, append(args, "--json", "--output", filepath.Join(t.TempDir(), "out.ext4"))...))
	if err := json.Unmarshal([]byte(result.Stdout), &r); err != nil || r.Format != 1 || result.Stderr != "" {
		t.Fatalf("%v: %s", err, result)
	}
	return r
}

func contents(t *testing.T, path string) []byte {
	data, err := os.ReadFile(path)
	it.Must(t, err)
	return data
}

func TestCommandNeedsNoRootAndNoPrograms(t *testing.T) {
	t.Parallel()
	dir, err := os.MkdirTemp("/tmp", "nobody") //nolint:usetesting // t.TempDir is closed to other users
	it.Must(t, err)
	defer os.RemoveAll(dir)
	it.Must(t, os.Chmod(dir, 0o777))
	setuid := it.File("bin/su", "su")
	setuid.Mode, setuid.Uid = 0o4755, 7
	source := it.Write(t, dir+"/rootfs.tar", it.Tar(t, setuid))
	it.Must(t, os.Chmod(it.Write(t, dir+"/sandfleet", contents(t, harness.Agent(t))), 0o755))

	cmd := exec.CommandContext(t.Context(), "./sandfleet", "image", "build", "--source", "rootfs.tar", "--output", "out.ext4")
	cmd.Dir, cmd.Env = dir, []string{"PATH=/nonexistent", "TZ=Asia/Tokyo"}
	if os.Geteuid() == 0 {
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
	}
	lab.Eventually(t, func() error { return exec.CommandContext(t.Context(), dir+"/sandfleet", "--version").Run() }) // a parallel fork may hold it open
	result := lab.Capture(t, cmd)
	if result.Code != 0 {
		t.Fatal(result)
	}
	it.Fsck(t, dir+"/out.ext4")
	digest := string(spec.DigestOfBytes(contents(t, dir+"/out.ext4")))
	if other := buildJSON(t, "--source", source).Digest; other != digest || !strings.Contains(result.Stdout, digest) {
		t.Errorf("the file is %s, another user's %s, and the command said %s", digest, other, result.Stdout)
	}
}

func TestCommandKeepsThePreviousImage(t *testing.T) {
	t.Parallel()
	good := it.Tar(t, it.File("a", strings.Repeat("a", 5000)))
	output := it.Write(t, t.TempDir()+"/out.ext4", []byte("previous"))
	source, cut := it.Write(t, t.TempDir()+"/good.tar", good), it.Write(t, t.TempDir()+"/cut.tar", good[:3000])
	for _, c := range []struct {
		args []string
		code int
		says string
	}{
		{[]string{"--source", cut}, 1, "truncated"},
		{[]string{"--source", source, "--size-mib", "1"}, 1, "does not fit"},
		{[]string{"--source", source, "--arch", "sparc"}, 64, "amd64 or arm64"},
		{[]string{"--source", source, "--file", "nonsense"}, 64, "LOCAL:PATH"},
		{[]string{"--source", output}, 64, "would replace"},
		{[]string{"--source", output + ":latest"}, 64, "would replace"},
		{nil, 64, "source"},
	} {
		if result := lab.Capture(t, buildCommand(t, append(c.args, "--output", output)...)); result.Code != c.code || !strings.Contains(result.Stderr, c.says) {
			t.Errorf("%q: %s", c.args, result)
		}
		if left, _ := os.ReadDir(filepath.Dir(output)); len(left) != 1 || string(contents(t, output)) != "previous" {
			t.Fatalf("%q: the folder holds %v", c.args, left)
		}
	}
}

func TestCommandPullsWithProgress(t *testing.T) {
	t.Parallel()
	img := lab.Busybox(t)
	tag, output := lab.NewRegistry(t).Push(t, "app:1", img), t.TempDir()+"/out.ext4"
	cmd := buildCommand(t, "--image", tag, "--output", output)
	cmd.Env = []string{"SSL_CERT_FILE=" + it.Write(t, t.TempDir()+"/ca.pem", []byte(lab.PublicCA(t).PEM))}
	terminal, err := pty.Start(cmd)
	it.Must(t, err)
	defer terminal.Close()
	screen, _ := io.ReadAll(terminal) // ends with an error when the command does
	if err := cmd.Wait(); err != nil || !bytes.Contains(screen, []byte("layer 1 of 1 [====")) {
		t.Fatalf("%v: %q", err, screen)
	}

	// As in `docker save | sandfleet image build --source -`.
	piped := buildCommand(t, "--source", "-", "--output", output+".piped")
	piped.Stdin = bytes.NewReader(contents(t, lab.SaveImage(t, img)))
	if result := lab.Capture(t, piped); result.Code != 0 || !bytes.Equal(contents(t, output), contents(t, output+".piped")) {
		t.Errorf("the saved image gives other bytes than the pulled one: %s", result)
	}
}
