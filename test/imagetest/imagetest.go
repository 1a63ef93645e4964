// Package imagetest makes layers and images for tests, and reads filesystems back with
// tools that share no code with the builder.
package imagetest

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"encoding/json"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/klauspost/compress/zstd"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// T is what both testing and rapid provide.
type T interface {
	Helper()
	Fatalf(format string, args ...any)
	Skipf(format string, args ...any)
}

// Must fails the test on an error.
func Must(t T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

// Entry is one member of a layer.
type Entry struct {
	tar.Header
	Content string
}

func entry(kind byte, name, target string, mode int64) Entry {
	return Entry{Header: tar.Header{Typeflag: kind, Name: name, Linkname: target, Mode: mode, ModTime: time.Unix(1_700_000_000, 0)}}
}

// File is a regular file, or with the right name a whiteout.
func File(name, content string) Entry {
	e := entry(tar.TypeReg, name, "", 0o644)
	e.Content = content
	return e
}

// Dir is a directory.
func Dir(name string) Entry { return entry(tar.TypeDir, name, "", 0o755) }

// Symlink is a symbolic link.
func Symlink(name, target string) Entry { return entry(tar.TypeSymlink, name, target, 0o777) }

// Link is a hard link.
func Link(name, target string) Entry { return entry(tar.TypeLink, name, target, 0o644) }

// Xattr adds an extended attribute.
func (e Entry) Xattr(name, value string) Entry {
	if e.PAXRecords == nil {
		e.PAXRecords = map[string]string{}
	}
	e.PAXRecords["SCHILY.xattr."+name] = value
	return e
}

// Tar packs entries in their order.
func Tar(t T, entries ...Entry) []byte {
	t.Helper()
	var b bytes.Buffer
	w := tar.NewWriter(&b)
	for _, e := range entries {
		e.Size = int64(len(e.Content))
		Must(t, w.WriteHeader(&e.Header))
		_, err := io.WriteString(w, e.Content)
		Must(t, err)
	}
	Must(t, w.Close())
	return b.Bytes()
}

// Compression is the suffix of a layer's media type.
type Compression string

// The compressions that OCI defines.
const (
	Plain Compression = ""
	Gzip  Compression = "+gzip"
	Zstd  Compression = "+zstd"
)

// Apply compresses data.
func (c Compression) Apply(t T, data []byte) []byte {
	t.Helper()
	switch c {
	case Zstd:
		return zstd.EncodeTo(nil, data)
	case Gzip:
		var b bytes.Buffer
		w := gzip.NewWriter(&b)
		_, err := w.Write(data)
		Must(t, err)
		Must(t, w.Close())
		return b.Bytes()
	}
	return data
}

// Object is a JSON object.
type Object = map[string]any

// Layout is the folder of an OCI layout.
type Layout string

// Path is where the blob with a digest lies.
func (l Layout) Path(digest spec.Digest) string {
	return filepath.Join(string(l), "blobs", "sha256", digest.Hex())
}

// Blob stores bytes, or any other value as JSON, and returns the descriptor.
func (l Layout) Blob(t T, mediaType string, value any) Object {
	t.Helper()
	data, ok := value.([]byte)
	if !ok {
		data = JSON(t, value)
	}
	digest := spec.DigestOfBytes(data)
	Write(t, l.Path(digest), data)
	return Object{"mediaType": "application/vnd.oci.image." + mediaType, "digest": digest, "size": len(data)}
}

// Config returns the configuration of an image with the given plain layers.
func Config(arch string, layers ...[]byte) Object {
	ids := []spec.Digest{}
	for _, layer := range layers {
		ids = append(ids, spec.DigestOfBytes(layer))
	}
	return Object{
		"os": "linux", "architecture": arch, "rootfs": Object{"type": "layers", "diff_ids": ids},
		"config": Object{"Entrypoint": []string{"/app"}, "Cmd": []string{"serve"}, "Env": []string{"ARCH=" + arch}, "WorkingDir": "/"},
	}
}

// Image stores an image and returns the descriptor of its manifest.
func (l Layout) Image(t T, arch string, c Compression, layers ...[]byte) Object {
	t.Helper()
	descriptors := []Object{}
	for _, layer := range layers {
		descriptors = append(descriptors, l.Blob(t, "layer.v1.tar"+string(c), c.Apply(t, layer)))
	}
	config := l.Blob(t, "config.v1+json", Config(arch, layers...))
	return l.Blob(t, "manifest.v1+json", Object{"schemaVersion": 2, "config": config, "layers": descriptors})
}

// Tagged names a descriptor for Index.
func Tagged(descriptor Object, tag string) Object {
	descriptor["annotations"] = Object{"org.opencontainers.image.ref.name": tag}
	return descriptor
}

// Index completes the layout and returns its path.
func (l Layout) Index(t T, manifests ...Object) string {
	t.Helper()
	Write(t, filepath.Join(string(l), "oci-layout"), JSON(t, Object{"imageLayoutVersion": "1.0.0"}))
	Write(t, filepath.Join(string(l), "index.json"), JSON(t, Object{"schemaVersion": 2, "manifests": manifests}))
	return string(l)
}

// JSON encodes a value.
func JSON(t T, value any) []byte {
	t.Helper()
	data, err := json.Marshal(value)
	Must(t, err)
	return data
}

// Write makes a file and its folder, and returns the path.
func Write(t T, path string, data []byte) string {
	t.Helper()
	Must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	Must(t, os.WriteFile(path, data, 0o644))
	return path
}

// leaveOut skips a test that lacks something. CI may lack nothing.
func leaveOut(t T, reason string) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatalf("%s, and CI may not leave the test out", reason)
	}
	t.Skipf("left out: %s", reason)
}

// Tool finds a program, also among those for root, or skips the test.
func Tool(t T, name string) string {
	t.Helper()
	for _, candidate := range []string{name, "/usr/sbin/" + name, "/sbin/" + name} {
		if path, err := exec.LookPath(candidate); err == nil {
			return path
		}
	}
	leaveOut(t, name+" is not installed")
	return ""
}

// Run returns the standard output of a tool that must succeed.
func Run(t T, name string, args ...string) string {
	t.Helper()
	var stderr bytes.Buffer
	cmd := exec.Command(Tool(t, name), args...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s %q: %v\n%s%s", name, args, err, out, &stderr)
	}
	return string(out)
}

// Fsck fails the test if e2fsck has anything at all to say beyond its passes and its summary.
func Fsck(t T, path string) {
	t.Helper()
	if out := Run(t, "e2fsck", "-fn", path); strings.Count(out, "\n") != 6 {
		t.Fatalf("e2fsck -fn %s:\n%s", path, out)
	}
}

// Cat reads a file out of an ext4 image with debugfs.
func Cat(t T, image, path string) string {
	t.Helper()
	return Run(t, "debugfs", "-R", "cat "+path, image)
}
