//go:build linux && amd64

// Package boot_test boots images without sandfleet, on a real kernel under
// QEMU, and checks what the guest prints.
package boot_test

import (
	"archive/tar"
	"bytes"
	"io"
	"log"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/sandfleet/terraform-provider-sandfleet/test/guestkernel"
	"github.com/sandfleet/terraform-provider-sandfleet/test/harness"
	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
)

func TestMain(m *testing.M) {
	if !lab.Entered() && os.Geteuid() == 0 {
		if err := guestkernel.Prepare(); err != nil {
			log.Fatal(err)
		}
	}
	harness.Main(m)
}

// files maps a path to its content, or to "-> target" for a link.
type files map[string]string

// build makes a root filesystem as a user would.
func build(t *testing.T, content files, config v1.Config, flags ...string) string {
	t.Helper()
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for _, name := range slices.Sorted(maps.Keys(content)) {
		if target, isLink := strings.CutPrefix(content[name], "-> "); isLink {
			must(t, w.WriteHeader(&tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: target}))
			continue
		}
		must(t, w.WriteHeader(&tar.Header{Name: name, Mode: 0o755, Size: int64(len(content[name]))}))
		_, err := io.WriteString(w, content[name])
		must(t, err)
	}
	must(t, w.Close())
	layer, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(archive.Bytes())), nil })
	must(t, err)
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: "amd64", Config: config, RootFS: v1.RootFS{Type: "layers"}})
	must(t, err)
	image, err = mutate.AppendLayers(image, layer)
	must(t, err)

	output := filepath.Join(t.TempDir(), "rootfs.ext4")
	run(t, harness.Agent(t), append([]string{"image", "build", "--source", lab.SaveImage(t, image), "--output", output}, flags...)...)
	return output
}

// boot returns the console of a machine that has stopped by itself. Its network
// has nothing but a greeter at 192.0.2.100:80.
func boot(t *testing.T, arguments string, drives ...string) string {
	t.Helper()
	return bootOn(t, guestkernel.Prepared(), arguments, drives...)
}

func bootOn(t *testing.T, kernel guestkernel.Kernel, arguments string, drives ...string) string {
	t.Helper()
	clock, err := guestkernel.ClockArgument()
	must(t, err)
	argv := []string{
		"-M", "microvm", "-accel", "tcg", "-m", "192", "-nodefaults", "-display", "none", "-serial", "stdio", "-no-reboot",
		"-kernel", kernel.ELF(), "-initrd", kernel.Initrd(),
		"-append", "console=ttyS0 quiet reboot=t panic=-1 cryptomgr.notests " + clock + " root=/dev/vda init=/.sandfleet/init " + arguments,
		"-netdev", "user,id=net,restrict=on,net=192.0.2.0/24,guestfwd=tcp:192.0.2.100:80-cmd:echo greetings",
		"-device", "virtio-net-device,netdev=net",
	}
	for i, drive := range drives {
		id := "drive" + string(rune('a'+i))
		argv = append(argv, "-drive", "if=none,format=raw,id="+id+",file="+drive, "-device", "virtio-blk-device,drive="+id)
	}
	return strings.ReplaceAll(run(t, "qemu-system-x86_64", argv...), "\r", "")
}

func assertLines(t *testing.T, console string, want ...string) {
	t.Helper()
	lines := strings.Split(console, "\n")
	missing := slices.DeleteFunc(want, func(line string) bool { return slices.Contains(lines, line) })
	if len(missing) > 0 || strings.Contains(console, "Kernel panic") {
		t.Errorf("the console lacks %q, or shows a panic:\n%s", missing, console)
	}
}

func run(t *testing.T, program string, args ...string) string {
	t.Helper()
	result := lab.Capture(t, exec.Command(program, args...))
	if result.Code != 0 {
		t.Fatalf("%s: %s", program, result)
	}
	return result.Stdout
}

// machineFile reads a program or library of this machine.
func machineFile(t *testing.T, name string) string {
	t.Helper()
	if !filepath.IsAbs(name) {
		var err error
		name, err = exec.LookPath(name)
		must(t, err)
	}
	data, err := os.ReadFile(name)
	must(t, err)
	return string(data)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
