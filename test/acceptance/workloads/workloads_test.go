//go:build linux

// Package workloads_test runs the examples of isolates, WebAssembly, a browser
// and a desktop: their Dockerfiles, their configurations and their scripts.
package workloads_test

import (
	"encoding/json"
	"encoding/pem"
	"fmt"
	"image/color"
	"image/png"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sandfleet/terraform-provider-sandfleet/test/exampleimage"
	"github.com/sandfleet/terraform-provider-sandfleet/test/harness"
	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
)

// programs has all four images, and what the desktop's README has a user install.
var programs = lab.Layer{Name: "vnc-client", Script: `chroot "$ROOT" sh -ec '
apt-get install -y --no-install-recommends socat
pip install --no-cache-dir vncdotool'`}.On(exampleimage.Layer("browser", "desktop", "isolates", "webassembly"))

func TestMain(m *testing.M) { harness.Main(m, programs) }

// world is one host. The user ann runs the scripts there, and they log in to
// the same host over SSH.
type world struct {
	host             *lab.Host
	allowed, refused *lab.Server
}

func TestExamples(t *testing.T) {
	w := newWorld(t)
	t.Run("deno", func(t *testing.T) { w.testIsolate(t, "deno") })
	t.Run("workerd", func(t *testing.T) { w.testIsolate(t, "workerd") })
	t.Run("webassembly", w.testWebAssembly)
	t.Run("browser", w.testBrowser)
	t.Run("desktop", w.testDesktop)
	if visits := w.refused.Visits(); len(visits) > 0 {
		t.Errorf("the refused site was reached: %v", visits)
	}
	if left := w.run(t, "sandfleet ps --quiet"); left != (lab.Result{}) {
		t.Errorf("the scripts left sandboxes: %s", left)
	}
}

func (w world) testIsolate(t *testing.T, engine string) {
	fetch := "isolates/fetch.sh fleet " + engine + " https://"
	if got := w.run(t, fetch+w.allowed.Name+"/hello"); got.Code != 0 || strings.TrimSpace(got.Stdout) != "hello" {
		t.Errorf("an allowed name: %s", got)
	}
	for _, target := range []string{w.refused.Name, w.refused.Address} {
		before := w.refusals(t, "isolates", target)
		if got := w.run(t, fetch+target+"/hello"); got.Code == 0 {
			t.Errorf("%s: %s", target, got)
		}
		lab.Eventually(t, func() error {
			if w.refusals(t, "isolates", target) == before {
				return fmt.Errorf("the policy has logged no refusal of %s", target)
			}
			return nil
		})
	}
}

func (w world) testWebAssembly(t *testing.T) {
	build := exec.Command("go", "build", "-o", w.host.Path("/home/ann/wordcount.wasm"), "./wordcount")
	build.Dir, build.Env = examplePath(t, "webassembly"), append(os.Environ(), "GOOS=wasip1", "GOARCH=wasm")
	if got := lab.Capture(t, build); got.Code != 0 {
		t.Fatal(got)
	}
	if got := w.run(t, "echo one two three | webassembly/run.sh fleet wordcount.wasm"); got != (lab.Result{Stdout: "3\n"}) {
		t.Errorf("counting its input: %s", got)
	}
	if got := w.run(t, "webassembly/run.sh fleet wordcount.wasm /etc/passwd"); got.Code != 3 || !strings.Contains(got.Stderr, "open /etc/passwd") {
		t.Errorf("opening a file of the sandbox: %s", got)
	}
}

// page turns blue when its button is clicked.
const page = `<!doctype html><title>before</title>
<button onclick="document.title = 'after'; document.body.style.background = '#00f'">Turn blue</button>`

func (w world) testBrowser(t *testing.T) {
	got := w.run(t, "browser/browse.sh fleet https://"+w.allowed.Name+"/ 'Turn blue' >page.png")
	if got.Code != 0 || got.Stderr != "after\n" {
		t.Errorf("an allowed page: %s", got)
	} else if err := w.checkPixel("page.png", color.RGBA{B: 255, A: 255}); err != nil {
		t.Error(err)
	}
	got = w.run(t, "browser/browse.sh fleet https://"+w.refused.Name+"/ 'Turn blue'")
	if got.Code == 0 || !strings.Contains(got.Stderr, "ERR_NAME_NOT_RESOLVED") {
		t.Errorf("a refused page: %s", got)
	}
}

func (w world) testDesktop(t *testing.T) {
	if got := w.run(t, "ssh fleet sandfleet create desktop --name desk"); got.Code != 0 {
		t.Fatal(got)
	}
	defer w.run(t, "ssh fleet sandfleet kill desk")
	// The port opens before the terminal does, so the first tries may type into nothing.
	lab.Eventually(t, func() error {
		got := w.run(t, "desktop/vnc.sh fleet desk move 300 200 click 1 type 'tput setab 1; clear' key enter pause 1 capture screen.png")
		if got.Code != 0 {
			t.Fatalf("%s\nThe service: %s", got, w.run(t, "sandfleet logs desk service"))
		}
		return w.checkPixel("screen.png", color.RGBA{R: 205, A: 255}) // xterm's red
	})
	if got := w.run(t, "desktop/vnc.sh fleet missing capture missing.png"); got.Code == 0 {
		t.Errorf("a sandbox that does not exist: %s", got)
	}
}

func newWorld(t *testing.T) world {
	w := world{
		host:    lab.NewHost(t, programs, lab.User("ann", "callers")),
		allowed: lab.NewServer(t, "allowed.example.com"),
		refused: lab.NewServer(t, "refused.example.com"),
	}
	site := http.NewServeMux()
	site.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, page) })
	site.HandleFunc("/hello", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "hello") })
	w.allowed.HTTPS(t, 443, site)
	w.refused.HTTPS(t, 443, site)

	config := harness.Provider(t) + harness.GVisor(t) + harness.ImageFrom(w.exportImage(t)) +
		harness.Pool([]*lab.Host{w.host}, "reserve = { cpus = 0, memory_mib = 0 }", `access = { group = "callers" }`)
	domains := fmt.Sprintf("domains = [%q]", w.allowed.Name)
	for name, extra := range map[string]string{"isolates": domains, "webassembly": "", "browser": domains, "desktop": ""} {
		config += fmt.Sprintf(`module %q {
  source  = %q
  pool    = sandfleet_host_pool.test.ref
  runtime = sandfleet_gvisor_runtime.test.ref
  image   = sandfleet_rootfs_image.test.ref
  %s
}
`, name, examplePath(t, name), extra)
		must(t, os.CopyFS(w.host.Path("/home/ann/"+name), os.DirFS(examplePath(t, name))))
	}
	tf := harness.New(t, config)
	tf.Init(t)
	tf.Apply(t)

	w.host.WriteFile(t, "/home/ann/.ssh/id_ed25519", lab.ClientKey(t).Private, 0o600)
	w.host.WriteFile(t, "/home/ann/.ssh/known_hosts", w.host.KnownHosts()+"\n", 0o600)
	w.host.WriteFile(t, "/home/ann/.ssh/config", "Host fleet\nHostName "+w.host.Address+"\n", 0o600)
	w.host.Run(t, "chown -R ann /home/ann")
	return w
}

// exportImage writes the host's programs to an archive, which then is the image
// of all four examples.
func (w world) exportImage(t *testing.T) string {
	// Chromium reads no bundle of authorities, so it learns the lab's from a policy.
	authority, _ := pem.Decode([]byte(lab.PublicCA(t).PEM))
	policy, err := json.Marshal(map[string][][]byte{"CACertificates": {authority.Bytes}})
	must(t, err)
	w.host.WriteFile(t, "/etc/chromium/policies/managed/lab.json", string(policy), 0o644)
	w.host.Run(t, "cd / && tar -cf /var/tmp/image.tar --exclude=usr/share/doc --exclude=usr/share/locale --exclude=usr/share/man bin etc lib* sbin usr var/cache/fontconfig var/lib/xkb")
	return w.host.Path("/var/tmp/image.tar")
}

// run runs a command line as ann, in her home directory.
func (w world) run(t *testing.T, line string) lab.Result {
	t.Helper()
	return w.host.SSH(t, "ann", line)
}

func (w world) refusals(t *testing.T, policy, target string) int {
	return strings.Count(w.host.Run(t, "sandfleet egress log --refused "+policy), target)
}

// checkPixel looks at a screenshot of ann's, at a point that is in both the
// browser's page and the desktop's terminal.
func (w world) checkPixel(name string, want color.RGBA) error {
	file, err := os.Open(w.host.Path("/home/ann/" + name))
	if err != nil {
		return err
	}
	defer file.Close()
	screenshot, err := png.Decode(file)
	if err != nil {
		return err
	}
	if got := color.RGBAModel.Convert(screenshot.At(400, 300)); got != want {
		return fmt.Errorf("%s has the colour %v, want %v", name, got, want)
	}
	return nil
}

func examplePath(t *testing.T, name string) string {
	return filepath.Join(harness.Root(t), "examples", name)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
