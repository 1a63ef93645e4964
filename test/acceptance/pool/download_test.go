//go:build linux

package pool

import (
	"fmt"
	"io"
	"net"
	"net/http"
	goruntime "runtime"
	"strings"
	"testing"

	"github.com/sandfleet/terraform-provider-sandfleet/test/harness"
	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
)

// tunnel is an HTTP proxy's CONNECT, to the one server that it is made for.
func tunnel(server *lab.Server) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		far, err := new(net.Dialer).DialContext(r.Context(), "tcp", net.JoinHostPort(server.Address, "443"))
		if err != nil {
			w.WriteHeader(http.StatusBadGateway)
			return
		}
		defer far.Close()
		near, _, err := http.NewResponseController(w).Hijack()
		if err != nil {
			return
		}
		defer near.Close()
		fmt.Fprint(near, "HTTP/1.1 200 OK\r\n\r\n")
		go func() { _, _ = io.Copy(far, near) }()
		_, _ = io.Copy(near, far)
	}
}

func TestHostsDownloadWithThePoolsProxyAndAuthority(t *testing.T) {
	t.Parallel()
	host, archive := lab.NewHost(t), lab.SaveImage(t, lab.Busybox(t))
	files, proxy := lab.NewServer(t, lab.UniqueName("files")), lab.NewServer(t, lab.UniqueName("proxy"))
	files.CA = lab.NewCA(t)
	files.HTTPS(t, 443, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { http.ServeFile(w, r, archive) }))
	proxy.HTTP(t, 3128, tunnel(files))
	config := func(checksum string, settings ...string) string {
		return impatient(t) + harness.Pool([]*lab.Host{host}, append(settings, fmt.Sprintf(`proxy = "http://%s:3128"`, proxy.Name))...) + fmt.Sprintf(`
			resource "sandfleet_rootfs_image" "test" {
				pool   = sandfleet_host_pool.test.ref
				name   = "test"
				source = { %s = { url = "https://%s/image.tar", checksum = %q } }
			}`, goruntime.GOARCH, files.Name, checksum)
	}
	checksum := lab.Checksum(t, archive)
	tf := harness.New(t, config(checksum))
	tf.ApplyFails(t, `host "a"`, "unknown authority", "ca_certificates")

	authority := fmt.Sprintf("ca_certificates = %q", strings.ReplaceAll(files.CA.PEM, "\n", "\r\n  "))
	tf.Write(t, config(strings.Repeat("0", 64), authority))
	tf.ApplyFails(t, `host "a"`, "checksum mismatch: got "+checksum)
	tf.Write(t, config(" "+strings.ToUpper(checksum)+"\r\n", authority))
	tf.Apply(t)
	assertStates(t, tf, image, "a=ready")
	for _, visit := range files.Visits() {
		if from := visit.From.String(); from == host.Address || from == host.Address6 {
			t.Errorf("the host went past its proxy: %+v", visit)
		}
	}
}
