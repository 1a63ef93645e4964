//go:build linux

package image_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"github.com/hashicorp/terraform-plugin-testing/helper/resource"
	"github.com/hashicorp/terraform-plugin-testing/plancheck"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
	"github.com/sandfleet/terraform-provider-sandfleet/test/harness"
	"github.com/sandfleet/terraform-provider-sandfleet/test/harness/plugintest"
	it "github.com/sandfleet/terraform-provider-sandfleet/test/imagetest"
	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
)

func TestLifeCycle(t *testing.T) {
	t.Parallel()
	host, mirror := lab.NewHost(t), lab.NewMirror(t)
	rootfs := it.Gzip.Apply(t, it.Tar(t, it.File("version", "1")))
	path := it.Write(t, filepath.Join(t.TempDir(), "rootfs.tar.gz"), rootfs)
	fleet := harness.Provider(t) + harness.Pool([]*lab.Host{host})
	download := fmt.Sprintf("source = { %s = { url = %q, checksum = %q } }", runtime.GOARCH, mirror.Serve("/rootfs.tar.gz", path), spec.DigestOfBytes(rootfs))

	// The command and the resource share one builder, so they agree to the byte.
	sameAsCommand := func(args ...string) resource.TestCheckFunc {
		return resource.TestCheckResourceAttr(address, digestKey, buildJSON(t, append(args, "--source", path)...).Digest)
	}
	motd := it.Write(t, filepath.Join(t.TempDir(), "motd"), []byte("hello\n"))
	plugintest.Run(t, resource.TestCase{Steps: []resource.TestStep{
		{Config: fleet + imageBlock(download), Check: sameAsCommand()},
		{
			Config: fleet + harness.ImageFrom(path, "size_mib = 64",
				fmt.Sprintf(`files = { "/etc/motd" = { content = "hello\n" }, "/bin//hi" = { source = %q, mode = "755" } }`, motd)),
			ConfigPlanChecks: resource.ConfigPlanChecks{PreApply: []plancheck.PlanCheck{plancheck.ExpectResourceAction(address, plancheck.ResourceActionUpdate)}},
			Check:            sameAsCommand("--size-mib", "64", "--file", motd+":/etc/motd", "--file", motd+":/bin/hi:0755"),
		},
		{Config: fleet + harness.ImageFrom(path, "size_mib = 1"), ExpectError: regexp.MustCompile(`does\s+not\s+fit\s+in\s+1\s+MiB`)},
	}})
	host.AssertClean(t)
}

func TestLocalArchive(t *testing.T) {
	t.Parallel()
	host, version := lab.NewHost(t), versions(t)
	fleet := harness.Provider(t) + harness.Pool([]*lab.Host{host})
	archive := lab.SaveImage(t, version("1"))
	tf := harness.New(t, fleet, harness.ImageFrom(archive))
	tf.Apply(t)
	assertHolds(t, tf, "1", host)

	// New content at the same path is a change, and only the new layer is sent.
	it.Must(t, os.Rename(lab.SaveImage(t, version("2")), archive))
	assertSmallApply(t, tf, host)
	assertHolds(t, tf, "2", host)

	// An import adopts the host's image without building it again.
	inode := "stat -Lc %i:%Z " + ext4Path
	before := host.Run(t, inode)
	tf.Must(t, "state", "rm", address)
	tf.Import(t, address, "test")
	assertSmallApply(t, tf, host)
	assertHolds(t, tf, "2", host)
	tf.AssertEmptyPlan(t)
	if after := host.Run(t, inode); after != before {
		t.Errorf("the image was built again: %s, then %s", before, after)
	}
}

func TestBadArgumentsFailAtPlan(t *testing.T) {
	t.Parallel()
	pool := harness.PoolOf([]string{`a = { address = "192.0.2.1" }`})
	named := func(name string, arguments ...string) string {
		return strings.Replace(imageBlock(arguments...), `"test"`, fmt.Sprintf("%q", name), 1)
	}
	tf := harness.New(t, pool,
		named("neither"),
		named("case", from("registry.example.com/Python")),
		named("scheme", from("https://registry.example.com/python")),
		named("files", from("registry.example.com/python"), "size_mib = 0",
			`files = { "etc/motd" = { content = "" }, "/.sandfleet/init" = { content = "" } }`),
		named("mode", from("registry.example.com/python"), `files = { "/a" = { content = "", mode = "rw" } }`))
	tf.PlanFails(t, "No attribute specified", "write one in lower case", "has no scheme", "size_mib value must be between",
		`"etc/motd" cannot name a file`, "belongs to the init", `"rw" is not a file mode`)

	foreign := it.Layout(t.TempDir())
	tf.Write(t, pool,
		named("missing", "source = "+harness.Upload("missing.tar")),
		named("text", "source = "+harness.Upload(tf.WriteFile(t, "text", strings.Repeat("not a tar ", 100)))),
		named("foreign", "source = "+harness.Upload(foreign.Index(t, foreign.Image(t, "s390x", it.Plain)))))
	tf.PlanFails(t, "missing.tar: no such file", "not a tar archive", "only for linux/s390x")
}

func TestRootThatOnlyItsOwnerCouldEnter(t *testing.T) {
	t.Parallel()
	host, dir := lab.NewHost(t), t.TempDir()
	script := `mkdir -m 700 root && mkdir root/bin && cp "$(command -v busybox)" root/bin/ && tar -C root -cf rootfs.tar .`
	cmd := exec.CommandContext(t.Context(), "sh", "-c", script)
	if cmd.Dir = dir; lab.Capture(t, cmd).Code != 0 {
		t.Fatal("cannot make the archive")
	}
	harness.New(t, harness.Provider(t), harness.Pool([]*lab.Host{host}), harness.GVisor(t), harness.ImageFrom(filepath.Join(dir, "rootfs.tar")), harness.Profile()).Apply(t)
	if got := host.Run(t, "sandfleet run test -- /bin/busybox id -un"); got != "sandbox" {
		t.Errorf("got %q", got)
	}
}
