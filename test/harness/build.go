//go:build linux

package harness

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/sandfleet/terraform-provider-sandfleet/test/cache"
)

const (
	agentName     = "sandfleet"
	cliConfigName = "terraformrc"
	buildPrefix   = "provider"
	// mirrorVersion is the version under which the mirror offers the build.
	mirrorVersion = "0.0.1"
	// keptBuilds bounds the cache: every edit of the sources makes a new build.
	keptBuilds = 12
)

// build returns a directory with the agent, a filesystem mirror that holds the
// provider, and a CLI configuration that points at it.
func build(root string) (string, error) {
	sources, err := hashSources(root)
	if err != nil {
		return "", err
	}
	dir, err := cache.Dir(cache.Key(buildPrefix, sources, runtime.Version()), func(staging string) error {
		// Generating writes into the checkout, whatever the state of its sources.
		unlock, err := cache.Lock(cache.Key("checkout", root))
		if err != nil {
			return err
		}
		defer unlock()
		cache.Prune(buildPrefix, keptBuilds)
		return compile(root, staging)
	})
	if err != nil {
		return "", err
	}
	return dir, cache.Hold(dir)
}

func compile(root, staging string) error {
	provider := filepath.Join(staging, "terraform-provider-sandfleet")
	for _, argv := range [][]string{
		{"go", "run", "-trimpath", "./bootstrap/payload/generate", "-arch", runtime.GOARCH},
		{"go", "build", "-trimpath", "-buildvcs=false", "-ldflags=-s -w", "-o", provider, "."},
		{"cp", filepath.Join("bin", agentName), staging},
	} {
		cmd := exec.Command(argv[0], argv[1:]...)
		cmd.Dir, cmd.Env = root, append(os.Environ(), "CGO_ENABLED=0")
		if out, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("%s: %w\n%s", strings.Join(argv, " "), err, out)
		}
	}
	for _, registry := range Registries() {
		dir := filepath.Join(staging, "mirror", registry, "sandfleet/sandfleet", mirrorVersion, "linux_"+runtime.GOARCH)
		if err := errors.Join(os.MkdirAll(dir, 0o755), os.Link(provider, filepath.Join(dir, filepath.Base(provider)))); err != nil {
			return err
		}
	}
	mirror := filepath.Join(strings.TrimSuffix(staging, filepath.Ext(staging)), "mirror")
	return os.WriteFile(filepath.Join(staging, cliConfigName), []byte(MirrorConfig(mirror)), 0o644)
}

// Registries lists the hosts that Terraform and OpenTofu assume for a provider
// source without one. A filesystem mirror has a directory for each.
func Registries() []string { return []string{"registry.terraform.io", "registry.opentofu.org"} }

// MirrorConfig returns a CLI configuration that installs from dir alone.
func MirrorConfig(dir string) string {
	return fmt.Sprintf("provider_installation {\n  filesystem_mirror {\n    path = %q\n  }\n}\n", dir)
}

// hashSources digests what the provider and its agent are built from.
func hashSources(root string) (string, error) {
	hash := sha256.New()
	for _, top := range []string{"go.mod", "go.sum", "main.go", "provider", "resources", "bootstrap"} {
		err := filepath.WalkDir(filepath.Join(root, top), func(path string, entry fs.DirEntry, err error) error {
			switch {
			case err != nil:
				return err
			case entry.IsDir() && (entry.Name() == "bin" || entry.Name() == "testdata"):
				return fs.SkipDir
			case entry.IsDir() || strings.HasSuffix(path, "_test.go"):
				return nil
			}
			data, err := os.ReadFile(path)
			fmt.Fprintf(hash, "%s %d\n%s", strings.TrimPrefix(path, root), len(data), data)
			return err
		})
		if err != nil {
			return "", err
		}
	}
	return fmt.Sprintf("%x", hash.Sum(nil)), nil
}
