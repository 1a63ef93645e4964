//go:build linux

package image_test

import (
	"encoding/base64"
	"fmt"
	"io"
	"log"
	"net/http"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	ociregistry "github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"github.com/sandfleet/terraform-provider-sandfleet/test/harness"
	it "github.com/sandfleet/terraform-provider-sandfleet/test/imagetest"
	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
)

const password = "correct-horse-battery"

// multiArch puts an image for another architecture first, where a careless reader would take it.
func multiArch(other, ours v1.Image) v1.ImageIndex {
	on := func(img v1.Image, arch string) mutate.IndexAddendum {
		return mutate.IndexAddendum{Add: img, Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: arch}}}
	}
	return mutate.AppendManifests(empty.Index, on(other, "s390x"), on(ours, runtime.GOARCH))
}

// TestPulledByHosts is one story, in which each step starts from the state that the last left.
func TestPulledByHosts(t *testing.T) {
	t.Parallel()
	hosts, registry, version := lab.NewHosts(t, 2), lab.NewRegistry(t), versions(t)
	registry.RequireLogin("ci", password)
	first := multiArch(version("other"), version("1"))
	tag := registry.Push(t, "app:latest", first)
	provider := harness.Provider(t, fmt.Sprintf(`registry_auth = { "https://%s/" = { username = "ci", password = %q } }`, registry.Name, password))
	tf := harness.New(t, harness.Provider(t), harness.Pool(hosts[:1]), imageBlock(from(tag)))
	step := func(name string, run func(t *testing.T)) {
		if !t.Run(name, run) {
			t.FailNow()
		}
	}

	step("a private registry needs credentials", func(t *testing.T) {
		tf.ApplyFails(t, "HTTP 401", "registry_auth")
		tf.Write(t, provider, harness.Pool(hosts[:1]), imageBlock(from(tag)))
		tf.Apply(t)
		tf.AssertAttributes(t, address, map[string]string{"image_digest": digestOf(t, first), "path": ext4Path, "status.a.state": "ready"})
		assertHolds(t, tf, "1", hosts[0])
		it.Fsck(t, onHost(t, hosts[0]))
		found := hosts[0].Exec(t, "grep -rlsF "+password+" /var/lib/sandfleet /run/sandfleet /var/log /etc").Stdout
		if found != "" || strings.Contains(tf.State(t), password) {
			t.Errorf("the password is in the state, or on the host: %s", found)
		}
	})

	step("a later host gets the pinned bytes though the tag has moved", func(t *testing.T) {
		registry.Push(t, "app:latest", version("2"))
		tf.AssertEmptyPlan(t)
		tf.Write(t, provider, harness.Pool(hosts), imageBlock(from(tag)))
		tf.Apply(t)
		assertHolds(t, tf, "1", hosts...)
	})

	step("a change that fails keeps the pin", func(t *testing.T) {
		tf.Write(t, provider, harness.Pool(hosts), imageBlock(from(tag), "size_mib = 1"))
		tf.ApplyFails(t, "size_mib")
		tf.Write(t, provider, harness.Pool(hosts), imageBlock(from(tag)))
		tf.Apply(t)
		assertHolds(t, tf, "1", hosts...)
	})

	step("drift is named, and repaired from the cache", func(t *testing.T) {
		hosts[0].Run(t, "printf x | dd of="+ext4Path+" bs=1 seek=500000 conv=notrunc")
		hosts[1].Run(t, "rm "+ext4Path)
		tf.Plan(t).AssertSays(t, "drifted", "rootfs.ext4 has changed", "test.ext4 does not lead to")
		visits := len(registry.Visits())
		tf.Apply(t)
		assertHolds(t, tf, "1", hosts...)
		if got := registry.Visits()[visits:]; len(got) > 0 {
			t.Errorf("the repair went to the registry: %v", got)
		}
	})

	following := func(hosts []*lab.Host) []string {
		return []string{provider, harness.Pool(hosts), imageBlock("image = data.sandfleet_image_digest.test.reference"),
			`data "sandfleet_image_digest" "test" {` + "\n" + from(tag) + "\n}"}
	}
	step("following the tag moves one layer and collects the old", func(t *testing.T) {
		tf.Write(t, following(hosts)...)
		assertSmallApply(t, tf, hosts[0])
		tf.AssertAttributes(t, address, map[string]string{"image_digest": digestOf(t, version("2"))})
		assertHolds(t, tf, "2", hosts...)
		blobs := strings.ReplaceAll(hosts[0].Run(t, "ls -A "+blobsDir), "-", ":")
		if strings.Contains(blobs, topLayer(t, version("1"))) || !strings.Contains(blobs, topLayer(t, version("2"))) {
			t.Errorf("the cache holds:\n%s", blobs)
		}
		if images := hosts[0].Run(t, "ls -A /var/lib/sandfleet/images | wc -l"); images != "1" {
			t.Errorf("the host keeps %s images", images)
		}
	})

	step("a bad image leaves the previous one", func(t *testing.T) {
		registry.Push(t, "app:latest", withLayer(t, version("3"), it.Tar(t, it.File("../../etc/passwd", "x"))))
		tf.ApplyFails(t, "climbs out of the root")

		var corrupt atomic.Bool
		corrupt.Store(true)
		registry.Push(t, "app:latest", version("4"))
		layer, other := topLayer(t, version("4")), topLayer(t, version("2"))
		registry.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
			if corrupt.Load() {
				r.URL.Path = strings.Replace(r.URL.Path, layer, other, 1)
			}
			next.ServeHTTP(w, r)
		})
		tf.ApplyFails(t, "download layer 3 of 3", "checksum mismatch")
		if got := it.Cat(t, onHost(t, hosts[0]), "/version"); got != "2" {
			t.Errorf("the host has version %q", got)
		}

		corrupt.Store(false)
		tf.Apply(t)
		assertHolds(t, tf, "4", hosts...)
	})

	step("a host asks over plain HTTP only when told to", func(t *testing.T) {
		plain := lab.NewServer(t, lab.UniqueName("plain"))
		plain.HTTP(t, 5000, ociregistry.New(ociregistry.Logger(log.New(io.Discard, "", 0))))
		pushed, err := name.NewTag(plain.Name+":5000/app:5", name.Insecure)
		it.Must(t, err)
		it.Must(t, remote.Write(pushed, version("5")))
		config := func(plainHTTP string) []string {
			return []string{provider, harness.Pool(hosts), imageBlock("image = data.sandfleet_image_digest.test.reference", plainHTTP),
				fmt.Sprintf("data \"sandfleet_image_digest\" \"test\" {\npool = sandfleet_host_pool.test.ref\n%s\n%s\n}", from(pushed.String()), plainHTTP)}
		}
		tf.Write(t, config("")...)
		tf.PlanFails(t, "resolve "+pushed.String(), "set plain_http")
		tf.Write(t, config("plain_http = true")...)
		tf.Apply(t)
		assertHolds(t, tf, "5", hosts...)
	})

	step("an image in use is not collected", func(t *testing.T) {
		// A sandbox pins its image with a shared lock on the folder.
		old := hosts[0].Run(t, "dirname $(readlink "+ext4Path+")")
		hosts[0].Run(t, "systemd-run --unit=holder flock -s "+old+" sleep infinity; while flock -n "+old+" true; do sleep 0.05; done")
		tf.Write(t, provider, harness.Pool(hosts))
		tf.Apply(t)
		hosts[0].Run(t, "test -f "+old+"/rootfs.ext4")
		if left := hosts[1].Run(t, "find /var/lib/sandfleet/images "+blobsDir+" /var/lib/sandfleet/rootfs -mindepth 1"); left != "" {
			t.Errorf("the other host keeps:\n%s", left)
		}
	})
}

func TestUploadedFromARegistry(t *testing.T) {
	t.Parallel()
	host, registry, version := lab.NewHost(t), lab.NewRegistry(t), versions(t)
	registry.RequireLogin("ci", password)
	registry.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if strings.Contains(r.RemoteAddr, host.Address+":") || strings.Contains(r.RemoteAddr, host.Address6+"]") {
			t.Errorf("the host asked the registry for %s", r.URL.Path)
		}
		next.ServeHTTP(w, r)
	})
	config := func(tag string) []string {
		pushed := registry.Push(t, "app:"+tag, multiArch(version("other"), version(tag)))
		return []string{harness.Provider(t), harness.Pool([]*lab.Host{host}, `delivery = "upload"`), imageBlock(from(pushed))}
	}
	tf := harness.New(t, config("1")...)
	tf.WriteFile(t, "~/.docker/config.json", fmt.Sprintf(`{"auths":{%q:{"auth":%q}}}`, registry.Name, base64.StdEncoding.EncodeToString([]byte("ci:"+password))))
	tf.Apply(t)
	assertHolds(t, tf, "1", host)

	// A tag that could not be built is not pinned.
	tf.Write(t, config("2")...)
	registry.Push(t, "app:2", withLayer(t, version("2"), it.Tar(t, it.File("cut", strings.Repeat("x", 5000)))[:2000]))
	tf.ApplyFails(t, "apply layer 4 of 4", "truncated")
	tf.Write(t, config("2")...)
	assertSmallApply(t, tf, host)
	assertHolds(t, tf, "2", host)
}
