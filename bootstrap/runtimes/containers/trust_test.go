//go:build linux

package containers

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
)

func TestRootsComeOnlyFromInsideTheContainer(t *testing.T) {
	dir := t.TempDir()
	at := func(name string) string { return filepath.Join(dir, name) }
	if err := errors.Join(os.Mkdir(at("rootfs"), 0o755),
		os.WriteFile(at("outside"), []byte("host"), 0o644), os.WriteFile(at("rootfs/real"), []byte("image"), 0o644), os.WriteFile(at("rootfs/private"), []byte("key"), 0o600),
		os.Symlink("/real", at("rootfs/link")), os.Symlink(at("outside"), at("rootfs/absolute")), os.Symlink("../outside", at("rootfs/relative")),
		unix.Mkfifo(at("rootfs/pipe"), 0o644)); err != nil {
		t.Fatal(err)
	}
	oci := &ociConfig{file: at("config.json"), Spec: specs.Spec{Root: &specs.Root{Path: "rootfs"}, Mounts: []specs.Mount{{Source: at("outside"), Destination: "/mounted"}}}}
	for file, want := range map[string]string{"/link": "image", "/mounted": "host", "/absolute": "", "/relative": "", "/../outside": "", "/private": "", "/pipe": ""} {
		if got := string(oci.readRoots(file)); got != want {
			t.Errorf("%s holds %q, want %q", file, got, want)
		}
	}
}
