//go:build linux && amd64

// Package compat holds samples of what each released format stored, and checks
// that they still open. A sample never changes. For a new format, copy the
// configurations to a new folder and record it: go test -record NAME.
package compat

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/sandfleet/terraform-provider-sandfleet/test/harness"
	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
)

var record = flag.String("record", "", "the folder of testdata to write samples to")

func TestMain(m *testing.M) { harness.Main(m) }

const stateFile = "terraform.tfstate"

// eachSample calls check with every format's folder of a kind.
func eachSample(t *testing.T, kind string, check func(t *testing.T, dir string, recording bool)) {
	dirs, _ := filepath.Glob("testdata/*/" + kind)
	if len(dirs) == 0 {
		t.Fatal("there are no samples")
	}
	for _, dir := range dirs {
		format := filepath.Base(filepath.Dir(dir))
		t.Run(format, func(t *testing.T) { check(t, dir, format == *record) })
	}
}

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func write(t *testing.T, path, text string) {
	t.Helper()
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o644)); err != nil {
		t.Fatal(err)
	}
}

// With no host, the state is the same for every build. So this also holds each
// resource's hash to its released value.
func TestStateGivesAnEmptyPlan(t *testing.T) {
	eachSample(t, "hostless", func(t *testing.T, dir string, recording bool) {
		tf := harness.New(t, read(t, dir+"/main.tf"))
		if recording {
			tf.Apply(t)
			write(t, filepath.Join(dir, stateFile), tf.State(t))
		}
		tf.WriteFile(t, stateFile, read(t, filepath.Join(dir, stateFile)))
		tf.AssertEmptyPlan(t)
	})
}

// Programs are too large for a sample. So this build sets a host up, the sample
// takes the place of all that it stored beside them, and the host boots from that.
func TestHostStateGivesAnEmptyPlan(t *testing.T) {
	eachSample(t, "fleet", func(t *testing.T, dir string, recording bool) {
		host := lab.NewHost(t)
		tf := harness.New(t, harness.Provider(t), read(t, dir+"/main.tf"))
		tf.WriteFile(t, "terraform.tfvars", "host = "+harness.Host(host))
		tf.WriteFile(t, "gvisor.tar.zstd", read(t, lab.GVisorFile(t, lab.GVisorZstd)))
		tf.WriteFile(t, "image.tar", read(t, lab.SaveImage(t, lab.Busybox(t))))
		tf.Apply(t)
		if recording {
			host.Exec(t, "sandfleet run sample --name recorded -- nslookup paste.example.net")
			host.Run(t, "sandfleet evidence recorded")
		}
		host.Run(t, "systemctl stop sandfleet.service sandfleet-egress.service")
		data := host.Path("/var/lib/sandfleet")
		fresh := stored(t, data)
		fresh[stateFile] = tf.State(t)
		restoreKeys := hideKeys(fresh)
		if recording {
			for name, text := range fresh {
				write(t, filepath.Join(dir, name), text)
			}
		}

		sample := stored(t, dir)
		translate := translation(sample, fresh)
		tf.WriteFile(t, stateFile, restoreKeys.Replace(translate.Replace(sample[stateFile])))
		delete(sample, stateFile)
		host.Run(t, "cd /var/lib/sandfleet; rm -r records/* egress/policies/*")
		for name, text := range sample {
			write(t, filepath.Join(data, name), restoreKeys.Replace(translate.Replace(text)))
		}
		host.Run(t, "cd /var/lib/sandfleet/egress/log; chown --reference=. *")
		host.Reboot(t)

		tf.AssertEmptyPlan(t)
		checks := map[string]string{"run sample -- cat /greeting": "hello", "egress log": "paste.example.net", "evidence recorded": "nslookup paste.example.net"}
		if sample["records/tenant.team.json"] != "" {
			checks["events"] = `"nslookup"`
			checks["run sample --tenant team -- sh -c 'echo $TOKEN $(cat note)'"] = "sandfleet-placeholder-sample prepared"
		}
		for command, want := range checks {
			if got := host.Run(t, "sandfleet "+command); !strings.Contains(got, want) {
				t.Errorf("%s: want %q in:\n%s", command, want, got)
			}
		}
		tf.Destroy(t)
		host.AssertClean(t)
	})
}

// stored returns the files under a folder, without bundles, blobs and reserved space.
func stored(t *testing.T, dir string) map[string]string {
	t.Helper()
	files := map[string]string{}
	err := fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if name == "images" || name == "blobs" {
			return fs.SkipDir
		}
		if err == nil && entry.Type().IsRegular() && name != "main.tf" && !strings.HasSuffix(name, ".spare") {
			files[name] = read(t, filepath.Join(dir, name))
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return files
}

var pemBlock = regexp.MustCompile(`-----BEGIN [A-Z ]+-----[^-]+-----END [A-Z ]+-----`)

// hideKeys puts a digest in the place of each key and certificate, and returns
// what undoes that. So a sample holds no private key and nothing that expires,
// and translation gives it those of the fresh host.
func hideKeys(files map[string]string) *strings.Replacer {
	var pairs []string
	for name, text := range files {
		files[name] = pemBlock.ReplaceAllStringFunc(text, func(block string) string {
			digest := fmt.Sprintf("pem:%x", sha256.Sum256([]byte(block)))
			pairs = append(pairs, digest, block)
			return digest
		})
	}
	return strings.NewReplacer(pairs...)
}

// variable matches what differs between two labs or two builds.
var variable = regexp.MustCompile(`[0-9a-f]{32,}|^192\.0\.2\.\d+$|^ssh-ed25519 \S+$`)

// translation pairs the sample's digests, address and key with the fresh ones
// that stand in the same places.
func translation(sample, fresh map[string]string) *strings.Replacer {
	var pairs []string
	for name := range sample {
		was, is := leaves(sample[name]), leaves(fresh[name])
		for place, text := range was {
			old, current := variable.FindAllString(text, -1), variable.FindAllString(is[place], -1)
			// Tokens and the pool's hash depend on no build, so they must match as they are.
			if len(old) != len(current) || strings.HasSuffix(place, ".token") || name+place == "records/pool.json.hash" {
				continue
			}
			for i := range old {
				pairs = append(pairs, old[i], current[i])
			}
		}
	}
	return strings.NewReplacer(pairs...)
}

// leaves returns the strings in a JSON text by their place. A hidden key is
// one string, and other text has none.
func leaves(text string) map[string]string {
	found := map[string]string{}
	var walk func(place string, value any)
	walk = func(place string, value any) {
		switch value := value.(type) {
		case string:
			found[place] = value
		case map[string]any:
			for key, inner := range value {
				walk(place+"."+key, inner)
			}
		case []any:
			for i, inner := range value {
				walk(fmt.Sprint(place, ".", i), inner)
			}
		}
	}
	if strings.HasPrefix(text, "pem:") {
		return map[string]string{"": text}
	}
	var root any
	_ = json.Unmarshal([]byte(text), &root)
	walk("", root)
	return found
}
