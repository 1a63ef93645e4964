//go:build linux

package release_test

import (
	"archive/zip"
	"bytes"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/sandfleet/terraform-provider-sandfleet/test/harness"
	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
)

const (
	archive = prefix + platform + ".zip"
	sums    = prefix + "SHA256SUMS"
)

// makeDist runs "make dist" for this platform alone: each other one would add a
// minute or two of compiling. It returns the checkout.
func makeDist(t *testing.T, env ...string) string {
	t.Helper()
	checkout := clone(t)
	config := regexp.MustCompile(`targets: \[.*\]`).ReplaceAll(read(t, checkout, ".goreleaser.yml"), []byte("targets: ["+platform+"]"))
	check(t, os.WriteFile(filepath.Join(checkout, ".goreleaser.yml"), config, 0o644))
	run(t, checkout, env, "make", "dist", "VERSION="+version)
	return checkout
}

func TestDist(t *testing.T) {
	lab.Require(t)
	keyring := []string{"GNUPGHOME=" + t.TempDir()}
	const signer = "release@example.com"
	run(t, "", keyring, "gpg", "--batch", "--passphrase=", "--quick-generate-key", signer, "rsa2048", "sign")
	checkout := makeDist(t, append(keyring, "GPG_FINGERPRINT="+signer)...)
	dist := filepath.Join(checkout, "dist")

	t.Run("has the registry's files", func(t *testing.T) {
		want := []string{sums, sums + ".sig", archive, prefix + "manifest.json"}
		if diff := cmp.Diff(want, strings.Fields(run(t, dist, []string{"LC_ALL=C"}, "ls"))); diff != "" {
			t.Errorf("dist/ (-want +got):\n%s", diff)
		}
		if got, want := run(t, dist, []string{"LC_ALL=C"}, "sha256sum", "--check", sums), archive+": OK\n"+prefix+"manifest.json: OK\n"; got != want {
			t.Errorf("sha256sum says %q, want %q", got, want)
		}
		run(t, dist, keyring, "gpg", "--verify", sums+".sig", sums)
		if bytes.HasPrefix(read(t, dist, sums+".sig"), []byte("-----")) {
			t.Error("the signature is armored; the registry wants it binary")
		}
	})

	t.Run("is reproducible", func(t *testing.T) {
		if diff := cmp.Diff(string(read(t, dist, sums)), string(read(t, makeDist(t), "dist", sums))); diff != "" {
			t.Errorf("a build in another folder differs:\n%s", diff)
		}
	})

	t.Run("embeds agents that start", func(t *testing.T) {
		files, err := zip.OpenReader(filepath.Join(dist, archive))
		check(t, err)
		defer files.Close()
		provider, err := fs.ReadFile(files, "terraform-provider-sandfleet_v"+version)
		check(t, err)
		for arch, emulator := range map[string]string{"amd64": "qemu-x86_64-static", "arm64": "qemu-aarch64-static"} {
			packed := filepath.Join(checkout, "bootstrap/payload/bin", arch+".zst")
			if !bytes.Contains(provider, read(t, packed)) {
				t.Errorf("the provider lacks the %s agent", arch)
			}
			agent := filepath.Join(t.TempDir(), "sandfleet")
			check(t, os.WriteFile(agent, []byte(run(t, "", nil, "zstd", "-dc", packed)), 0o755))
			if got := lab.Capture(t, exec.Command(emulator, agent, "--version")); !strings.Contains(got.Stdout, version) {
				t.Errorf("the %s agent's --version: %s", arch, got)
			}
		}
	})

	t.Run("applies the quickstart from a mirror", func(t *testing.T) {
		mirror := t.TempDir()
		for _, registry := range harness.Registries() {
			dir := filepath.Join(mirror, registry, "sandfleet/sandfleet")
			check(t, os.MkdirAll(dir, 0o755))
			check(t, os.Link(filepath.Join(dist, archive), filepath.Join(dir, archive)))
		}
		world := harness.NewQuickstart(t, 1)
		tf := world.Workspace(t)
		tf.Env = []string{"TF_CLI_CONFIG_FILE=" + tf.WriteFile(t, "~/mirror.tfrc", harness.MirrorConfig(mirror))}
		tf.Init(t).AssertSays(t, "Installed sandfleet/sandfleet v"+version)
		tf.Apply(t)

		host := world.Hosts[0]
		if got := host.Run(t, "sandfleet --version"); !strings.Contains(got, version) {
			t.Errorf("the host's agent says %q", got)
		}
		if got := host.Run(t, "sandfleet run quickstart -- wget -qO- https://packages.example.com/"); got != "hello from packages.example.com" {
			t.Errorf("the sandbox printed %q", got)
		}
	})
}
