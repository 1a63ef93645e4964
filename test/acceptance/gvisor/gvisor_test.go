//go:build linux

// Package gvisor_test checks sandfleet_gvisor_runtime against lab hosts.
package gvisor_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"github.com/sandfleet/terraform-provider-sandfleet/test/harness"
	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
)

func TestMain(m *testing.M) { harness.Main(m, lab.OldGVisor) }

const (
	address  = "sandfleet_gvisor_runtime.test"
	sidecars = "gvisor-bin/gvisor-proc-umounter gvisor-bin/gvisor-sentry-prewarmer gvisor-bin/gvisor_sentry gvisor-bin/runsc-fd-parking"
)

func gvisor(lines ...string) string {
	return "resource \"sandfleet_gvisor_runtime\" \"test\" {\n  pool = sandfleet_host_pool.test.ref\n  " + strings.Join(lines, "\n  ") + "\n}\n"
}

func byVersion(mirror *lab.Mirror, version string) string {
	return gvisor(fmt.Sprintf("version = %q", version), fmt.Sprintf("mirror = %q", mirror.GVisorURL+"/"))
}

func byURL(url, checksum string) string {
	return gvisor(fmt.Sprintf("source = { %s = { url = %q, checksum = %q } }", runtime.GOARCH, url, checksum))
}

// installed lists the files of the releases on a host.
func installed(t *testing.T, host *lab.Host) string {
	t.Helper()
	return host.Run(t, `cd /opt/sandfleet/runtimes && find . -type f -perm -005 | cut -d/ -f3- | sort | xargs`)
}

func TestBadArgumentsFailAtPlan(t *testing.T) {
	t.Parallel()
	cases := []struct{ arguments, want string }{
		{`version = "latest"`, `"latest" is not a fixed gVisor version`},
		{`version = 20261116.0`, `"20261116" is not a fixed gVisor version`},
		{``, "No attribute specified when one (and only one) of"},
		{"version = \"20261116.0\"\nplatform = \"ptrace\"", "platform value must be one of"},
		{"version = \"20261116.0\"\nmirror = \"mirror.example.com\"", `"mirror.example.com" is not a URL`},
		{"version = \"20261116.0\"\nregister = { docker = { name = \"runc\", unfiltered = true } }", "one of the engines' own runtimes"},
		{"version = \"20261116.0\"\nregister = { podman = { name = \"a; b\", unfiltered = true } }", `"a; b" is not a valid name`},
		{"version = \"20261116.0\"\nregister = { containerd = { egress_policy = \"policy/p@1\", ingress_cidrs = [\"10.0.0.1/8\"] } }", "has host bits set"},
	}
	// These need the whole resource, so they are found only once the rest is valid.
	later := []struct{ arguments, want string }{
		{"version = \"20261116.0\"\nregister = { docker = {} }", "Set exactly one of egress_policy and unfiltered = true"},
		{"version = \"20261116.0\"\nregister = { containerd = { unfiltered = true, ingress_cidrs = [\"10.0.0.0/8\"] } }", "would have no effect"},
	}
	tf := harness.New(t)
	for _, group := range [][]struct{ arguments, want string }{cases, later} {
		parts, wants := []string{harness.PoolOf([]string{`a = { address = "192.0.2.1" }`})}, []string{}
		for i, c := range group {
			parts = append(parts, strings.Replace(gvisor(c.arguments), `"test"`, fmt.Sprintf(`"case%d"`, i), 1))
			wants = append(wants, c.want)
		}
		tf.Write(t, parts...)
		tf.PlanFails(t, wants...)
	}
}

func TestVersionIsPinned(t *testing.T) {
	t.Parallel()
	hosts, mirror := lab.NewHosts(t, 2), lab.NewMirror(t)
	tf := harness.New(t, harness.Provider(t), harness.Pool(hosts[:1]), byVersion(mirror, "20200101.0"))
	tf.ApplyFails(t, "find gVisor 20200101.0", "there is no release under "+mirror.GVisorURL)

	tf.Write(t, harness.Provider(t), harness.Pool(hosts[:1]), byVersion(mirror, "release-"+lab.GVisorVersion))
	tf.Apply(t)
	if got, want := installed(t, hosts[0]), "containerd-shim-runsc-v1 "+sidecars+" runsc"; got != want {
		t.Errorf("installed %q, want %q", got, want)
	}
	download := mirror.Requests(lab.GVisorZstd + ".sha512")
	if len(download) == 0 || download[0].From.String() != hosts[0].Address && download[0].From.String() != hosts[0].Address6 {
		t.Errorf("the host did not read the checksum itself: %v", download)
	}

	// The mirror now offers other bytes, with a checksum to match, under the same version.
	other := lab.GVisorFile(t, lab.Shim)
	for _, suffix := range []string{"", ".sha512"} {
		for _, machine := range []string{"x86_64", "aarch64"} {
			mirror.Serve(fmt.Sprintf("%s/%s/%s/%s%s", strings.TrimPrefix(mirror.GVisorURL, mirror.URL), lab.GVisorVersion, machine, lab.GVisorZstd, suffix), other+suffix)
		}
	}
	tf.AssertEmptyPlan(t)
	tf.Write(t, harness.Provider(t), harness.Pool(hosts), byVersion(mirror, lab.GVisorVersion))
	tf.ApplyFails(t, "checksum mismatch", "do not trust it")
	tf.AssertAttributes(t, address, map[string]string{"status.a.state": "ready", "status.b.state": "failed"})
}

func TestUploadDelivery(t *testing.T) {
	t.Parallel()
	host, mirror := lab.NewHost(t), lab.NewMirror(t)
	harness.New(t, harness.Provider(t), harness.Pool([]*lab.Host{host}, `delivery = "upload"`), byVersion(mirror, lab.GVisorLooseVersion)).Apply(t)
	if got, want := installed(t, host), "containerd-shim-runsc-v1 runsc"; got != want {
		t.Errorf("installed %q, want %q", got, want)
	}
	for _, visit := range mirror.Visits() {
		if from := visit.From.String(); from == host.Address || from == host.Address6 {
			t.Errorf("the host went to the mirror: %v", visit)
		}
	}
}

func TestInstalledRuntime(t *testing.T) {
	t.Parallel()
	host, mirror := lab.NewHost(t), lab.NewMirror(t)
	base := harness.Provider(t) + harness.Pool([]*lab.Host{host}) + harness.Image(t) + harness.Profile("evidence = true")
	loose := lab.OldGVisor.File(t, lab.Runsc)
	tf := harness.New(t, base, byURL(mirror.Serve("/loose", loose), lab.Checksum(t, loose)))
	tf.Apply(t)
	assertRuns := func(t *testing.T) {
		t.Helper()
		if said := host.Run(t, "sandfleet run test -- dmesg"); !strings.Contains(said, "Starting gVisor") {
			t.Errorf("not in gVisor: %s", said)
		}
	}

	t.Run("the guest sees its own memory size", func(t *testing.T) {
		var kib int
		said := host.Run(t, "sandfleet run test -- grep MemTotal /proc/meminfo")
		if _, err := fmt.Sscanf(said, "MemTotal: %d", &kib); err != nil || kib > 512<<10 || kib < 480<<10 {
			t.Errorf("want nearly the profile's 512 MiB: %s", said)
		}
	})

	t.Run("an event too large to send is counted", func(t *testing.T) {
		const script = `a=$(head -c 100000 /dev/zero | tr "\0" a); /bin/test $a $a $a $a; echo >after`
		evidence := host.Run(t, fmt.Sprintf(`id=$(sandfleet create test) && sandfleet exec $id -- sh -c '%s' 2>/dev/null; sandfleet kill $id; sandfleet evidence $id`, script))
		if !regexp.MustCompile(`(?s)dropped.*open.*/after`).MatchString(evidence) {
			t.Errorf("want a dropped event, and then the next one:\n%s", evidence)
		}
	})

	t.Run("a damaged file is seen and mended without a download", func(t *testing.T) {
		host.Run(t, "rm /opt/sandfleet/runtimes/*/runsc")
		tf.Plan(t).AssertSays(t, "drifted", "runsc is missing")
		tf.Apply(t)
		assertRuns(t)
		if downloads := len(mirror.Requests("/loose")); downloads != 1 {
			t.Errorf("%d downloads, want 1", downloads)
		}
	})

	t.Run("a release that fails its proof is not switched to", func(t *testing.T) {
		// A real program that installs well, and is no runsc.
		broken := mirror.Serve("/broken", lab.GVisorFile(t, lab.Shim))
		tf.Write(t, base, byURL(broken, lab.Checksum(t, lab.GVisorFile(t, lab.Shim))))
		tf.ApplyFails(t, "prove gVisor with a sandbox", "flag provided but not defined")
		assertRuns(t)
		// If the trial's supervisor had not quite ended, the daemon collects the release later.
		lab.Eventually(t, func() error {
			if got := installed(t, host); got != "runsc" {
				return fmt.Errorf("installed %q, want the old runsc alone", got)
			}
			return nil
		})
	})

	t.Run("a file that is no release is refused", func(t *testing.T) {
		page := filepath.Join(t.TempDir(), "page")
		if err := os.WriteFile(page, []byte("<html>Sign in</html>"), 0o600); err != nil {
			t.Fatal(err)
		}
		tf.Write(t, base, gvisor("source = "+harness.Upload(page)))
		tf.ApplyFails(t, "unpack the release", "neither a Linux program nor a tar archive")
	})

	t.Run("a running sandbox outlives an upgrade", func(t *testing.T) {
		host.Run(t, "sandfleet create test --name old && sandfleet exec old -- touch kept")
		archive := lab.GVisorFile(t, lab.GVisorBzip2)
		tf.Write(t, base, byURL(mirror.Serve("/gvisor", archive), lab.Checksum(t, archive)))
		tf.Apply(t)
		if got, want := installed(t, host), "containerd-shim-runsc-v1 "+sidecars+" runsc runsc"; got != want {
			t.Errorf("installed %q, want both releases: %q", got, want)
		}
		host.Run(t, "sandfleet exec old -- test -e kept && sandfleet kill old")
		assertRuns(t)
	})
}
