// Package export writes a root filesystem as an image archive: an OCI layout in a
// tar file, with the manifest that `docker load` reads beside it.
package export

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"io"
	"os"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/klauspost/compress/gzip"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// Tag is the tag of the one image in an archive.
const Tag = "latest"

// Write makes an image of one layer. fill writes the layer as a plain tar archive,
// and returns the image's configuration. An archive gives sizes before contents, so
// the layer waits in a file in tempDir, and nothing is written unless fill succeeds.
func Write(w io.Writer, tempDir, architecture string, fill func(layer io.Writer) (spec.ImageConfig, error)) error {
	spool, err := os.CreateTemp(tempDir, ".sandfleet-*")
	if err != nil {
		return err
	}
	defer spool.Close()
	if err := os.Remove(spool.Name()); err != nil {
		return err
	}
	plain, packed := sha256.New(), sha256.New()
	compressor, _ := gzip.NewWriterLevel(io.MultiWriter(spool, packed), gzip.BestSpeed) // the level is valid
	config, err := fill(io.MultiWriter(compressor, plain))
	if err == nil {
		err = compressor.Close()
	}
	if err != nil {
		return err
	}
	size, err := spool.Seek(0, io.SeekCurrent)
	if err != nil {
		return err
	}

	a := archive{out: tar.NewWriter(w)}
	layer := v1.Descriptor{MediaType: types.OCILayer, Size: size, Digest: hashOf(spec.DigestOf(packed))}
	configBlob := a.blob(types.OCIConfigJSON, configFile(config, architecture, spec.DigestOf(plain)))
	manifest := a.blob(types.OCIManifestSchema1,
		v1.Manifest{SchemaVersion: 2, MediaType: types.OCIManifestSchema1, Config: configBlob, Layers: []v1.Descriptor{layer}})
	manifest.Annotations = map[string]string{"org.opencontainers.image.ref.name": Tag}
	a.json("oci-layout", map[string]string{"imageLayoutVersion": "1.0.0"})
	a.json("index.json", v1.IndexManifest{SchemaVersion: 2, MediaType: types.OCIImageIndex, Manifests: []v1.Descriptor{manifest}})
	a.json("manifest.json", []map[string]any{{"Config": blobPath(configBlob), "Layers": []string{blobPath(layer)}}})
	a.file(blobPath(layer), size, io.NewSectionReader(spool, 0, size))
	return errors.Join(a.err, a.out.Close())
}

func configFile(c spec.ImageConfig, architecture string, layer spec.Digest) v1.ConfigFile {
	volumes := map[string]struct{}{}
	for _, dir := range c.Volumes {
		volumes[dir] = struct{}{}
	}
	return v1.ConfigFile{
		OS: "linux", Architecture: architecture,
		Config: v1.Config{Entrypoint: c.Entrypoint, Cmd: c.Cmd, Env: c.Env, User: c.User, WorkingDir: c.WorkingDir, Volumes: volumes},
		RootFS: v1.RootFS{Type: "layers", DiffIDs: []v1.Hash{hashOf(layer)}},
	}
}

func hashOf(digest spec.Digest) v1.Hash { return v1.Hash{Algorithm: "sha256", Hex: digest.Hex()} }

func blobPath(blob v1.Descriptor) string { return "blobs/sha256/" + blob.Digest.Hex }

// archive keeps its first error, and then writes no more.
type archive struct {
	out *tar.Writer
	err error
}

func (a *archive) file(name string, size int64, content io.Reader) {
	if a.err == nil {
		a.err = a.out.WriteHeader(&tar.Header{Name: name, Mode: 0o644, Size: size})
	}
	if a.err == nil {
		_, a.err = io.Copy(a.out, content)
	}
}

func (a *archive) json(name string, value any) {
	data, _ := json.Marshal(value) // plain data always encodes
	a.file(name, int64(len(data)), bytes.NewReader(data))
}

func (a *archive) blob(kind types.MediaType, value any) v1.Descriptor {
	data, _ := json.Marshal(value) // likewise
	blob := v1.Descriptor{MediaType: kind, Size: int64(len(data)), Digest: hashOf(spec.DigestOfBytes(data))}
	a.file(blobPath(blob), blob.Size, bytes.NewReader(data))
	return blob
}
