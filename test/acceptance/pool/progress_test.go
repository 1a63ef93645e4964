//go:build linux

package pool

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/sandfleet/terraform-provider-sandfleet/test/harness"
	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
)

func TestSlowImageHoldsUpNothing(t *testing.T) {
	t.Parallel()
	hosts, registry, busybox := lab.NewHosts(t, 2), lab.NewRegistry(t), lab.Busybox(t)
	layers, err := busybox.Layers()
	if err != nil {
		t.Fatal(err)
	}
	layer, _ := layers[0].Digest()
	tf, release := harness.New(t), make(chan struct{})
	registry.Intercept(func(w http.ResponseWriter, request *http.Request, next http.Handler) {
		if strings.HasSuffix(request.URL.Path, layer.String()) {
			tf.WriteFile(t, "downloading", "")
			select {
			case <-release:
			case <-request.Context().Done():
			}
		}
		next.ServeHTTP(w, request)
	})
	// The runtime and the policy start only once the image is stuck.
	const late = "depends_on = [terraform_data.stuck]"
	tf.Write(t, impatient(t), harness.Pool(hosts), harness.GVisor(t, late), harness.Policy(late), fmt.Sprintf(`
		resource "sandfleet_rootfs_image" "test" {
			pool  = sandfleet_host_pool.test.ref
			name  = "test"
			image = %q
		}
		resource "terraform_data" "stuck" {
			provisioner "local-exec" { command = "until [ -e downloading ]; do sleep 0.2; done" }
		}`, registry.Push(t, "shell:1", busybox)))
	progress := filepath.Join(tf.Dir, "progress")
	tf.Env = []string{"SANDFLEET_PROGRESS=" + progress}
	var output bytes.Buffer
	apply := tf.Command(t, "apply", "-auto-approve")
	apply.Stdout, apply.Stderr = &output, &output
	if err := apply.Start(); err != nil {
		t.Fatal(err)
	}

	summary := regexp.MustCompile(`sandfleet: image "test": 0 of 2 hosts done; a: downloading layer .* \(\d+s\); 1 waiting for these`)
	lab.Eventually(t, func() error {
		if lines, _ := os.ReadFile(progress); !summary.Match(lines) {
			return fmt.Errorf("the progress so far is:\n%s", lines)
		}
		return nil
	})
	for _, host := range hosts {
		lab.Eventually(t, func() error {
			_, noRuntime := os.Stat(host.Path("/var/lib/sandfleet/records/gvisor.gvisor.json"))
			_, noPolicy := os.Stat(host.Path("/var/lib/sandfleet/records/policy.test.json"))
			return errors.Join(noRuntime, noPolicy)
		})
	}
	close(release)
	if err := apply.Wait(); err != nil {
		t.Fatalf("%v: %s", err, &output)
	}
	assertStates(t, tf, image, "a=ready b=ready")
}
