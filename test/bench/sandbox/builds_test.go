//go:build linux

package sandbox_test

import (
	"compress/gzip"
	"fmt"
	"io"
	"os"
	"runtime"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/sandfleet/terraform-provider-sandfleet/test/harness"
	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
)

// compilers has three real jobs in /srv/work: zlib's example programs, Python's
// own tests, and a project whose packages are in npm's cache.
var compilers = lab.Layer{Name: "compilers", Packages: []string{"gcc", "libc6-dev", "make", "zlib1g-dev", "python3", "?name(^libpython3.*-testsuite$)", "npm"}, Script: `
mkdir -p "$ROOT/srv/work/npm"
cp -r "$ROOT/usr/share/doc/zlib1g-dev/examples" "$ROOT/srv/work/c"
printf 'CFLAGS = -O2 -w\nLDLIBS = -lz\nall: enough example fitblk gun gzappend gzjoin gznorm minigzip zpipe\n' >"$ROOT/srv/work/c/Makefile"
chroot "$ROOT" sh -ec 'cd /srv/work/npm; echo {} >package.json
	npm install --cache ../cache --ignore-scripts --no-audit --no-fund eslint@8 express@4 typescript@5; rm -r node_modules'`}

// BenchmarkBuilds measures real work under each runtime that needs no KVM, beside
// the host itself and bare runsc.
func BenchmarkBuilds(b *testing.B) {
	host := lab.NewHost(b, compilers, lab.Bubblewrap)
	host.Run(b, "tar -cC / -f /root/image.tar --exclude usr/share/doc bin etc lib lib64 sbin srv tmp usr")
	files, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) { return os.Open(host.Path("/root/image.tar")) }, tarball.WithCompressionLevel(gzip.NoCompression))
	if err != nil {
		b.Fatal(err)
	}
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: runtime.GOARCH, RootFS: v1.RootFS{Type: "layers"}})
	if err == nil {
		image, err = mutate.AppendLayers(image, files)
	}
	if err != nil {
		b.Fatal(err)
	}
	const settings = "limits = { cpus = 2, memory_mib = 2048 }\nuser = \"root\""
	harness.New(b, harness.Provider(b), harness.Pool([]*lab.Host{host}, "reserve = { cpus = 0 }"),
		harness.GVisor(b), harness.Bubblewrap(), harness.ImageFrom(lab.SaveImage(b, image)),
		harness.NamedProfile("gvisor", gvisor, settings), harness.NamedProfile("evidence", gvisor, settings, "evidence = true"),
		harness.NamedProfile("bubblewrap", bubblewrap, settings),
	).Apply(b)

	wall, cpu := measureWork(b, host, "builds", "5")
	b.ReportMetric(0, "ns/op")
	for _, job := range []string{"c", "python", "npm"} {
		for _, place := range []string{"host", "runsc", "gvisor", "evidence", "bubblewrap"} {
			took, spent := percentile(wall[job+"-"+place], 50), percentile(cpu[job+"-"+place], 50)
			timeShare := took / percentile(wall[job+"-host"], 50)
			fmt.Printf("%-6s %-10s %6.2f s, CPU %6.2f s: %.2f of the host's time, %.2f of its CPU\n",
				job, place, took/1e6, spent/1e6, timeShare, spent/percentile(cpu[job+"-host"], 50))
			b.ReportMetric(timeShare, job+"-"+place+"/host")
		}
	}
	fmt.Println("target: the C build under bubblewrap at most 1.1 of the host's time")
}
