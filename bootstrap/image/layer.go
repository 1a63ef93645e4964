package image

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"hash"
	"io"
	"io/fs"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/image/source"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/image/stream"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/image/tree"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

const tarBlock = 512

// CheckSize refuses layers that are over the limit even as they are stored, before any is read.
func CheckSize(layers []spec.Layer, maxMiB int64) error {
	room := maxMiB << 20
	for _, layer := range layers {
		if room -= layer.Size; room < 0 {
			return refusal("read the layers", tooLarge(maxMiB))
		}
	}
	return nil
}

func (b *builder) addLayers(ctx context.Context, img *source.Image) error {
	if err := CheckSize(img.Layers, b.MaxMiB); err != nil {
		return err
	}
	b.progress.Layers = len(img.Layers)
	for _, layer := range img.Layers {
		b.progress.Total += layer.Size
	}
	for i := range img.Layers {
		b.progress.Layer = i + 1
		if err := b.addLayer(ctx, img, i); err != nil {
			return refusal(fmt.Sprintf("apply layer %d of %d", i+1, len(img.Layers)), err)
		}
		b.tree.NextLayer()
	}
	return nil
}

func refusal(step string, err error) error {
	remedy := "The image is damaged or unsafe: build it or fetch it again."
	switch _, ours := errors.AsType[*fs.PathError](err); {
	case errors.Is(err, tree.ErrLimit):
		remedy = "Use a smaller image, or raise the limit: max_unpacked_mib or max_entries."
	case errors.Is(err, io.ErrUnexpectedEOF):
		err = fmt.Errorf("the layer is truncated: %w", err)
	case ours, errors.Is(err, context.Canceled), errors.Is(err, context.DeadlineExceeded):
		remedy = ""
	}
	return spec.Fail(step, err, remedy)
}

func tooLarge(maxMiB int64) error {
	return fmt.Errorf("%w of %d MiB unpacked", tree.ErrLimit, maxMiB)
}

// addLayer runs three stages at once: reading and hashing the stored bytes, decompressing,
// and hashing and unpacking the result. Decompression is the slowest, and so does nothing else.
func (b *builder) addLayer(ctx context.Context, img *source.Image, i int) error {
	layer := img.Layers[i]
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	opened, err := img.Open(ctx, i)
	if err != nil {
		return err
	}
	defer opened.Close()

	stored := stream.ReadAhead(verify(b.reporting(opened, layer.Size), layer.Digest))
	defer stored.Close()
	plain, compressed, err := stream.Decompress(stored)
	if err != nil {
		return err
	}
	defer plain.Close()
	unpacked := io.Reader(plain)
	if compressed {
		ahead := stream.ReadAhead(plain)
		defer ahead.Close()
		unpacked = ahead
	}
	if compressed || layer.DiffID != layer.Digest {
		unpacked = verify(unpacked, layer.DiffID)
	}
	defer cancel() // before the stages are awaited, or a stalled download would hold them
	return b.addTar(ctx, unpacked, layer.DiffID != "")
}

// reporting feeds Progress, and holds a layer to its stated size.
func (b *builder) reporting(r io.Reader, size int64) io.Reader {
	return &meter{Reader: r, count: func(n int) error {
		if size -= int64(n); size < 0 {
			return errors.New("the layer is longer than its manifest says")
		}
		if b.progress.Done += int64(n); b.Progress != nil {
			b.Progress(b.progress)
		}
		return nil
	}}
}

// addTar reads r to its very end, where digests are checked. Some tools leave out tar's end
// marker, so it is required only where no digest vouches that the stream is whole.
func (b *builder) addTar(ctx context.Context, r io.Reader, vouched bool) error {
	counted := &meter{Reader: r, count: func(n int) error {
		if b.unpacked += int64(n); b.unpacked > b.MaxMiB<<20 {
			return tooLarge(b.MaxMiB)
		}
		return ctx.Err()
	}}
	for entries := tar.NewReader(counted); ; {
		before := b.unpacked
		h, err := entries.Next()
		if errors.Is(err, io.EOF) {
			if !vouched && b.unpacked-before < tarBlock {
				return io.ErrUnexpectedEOF
			}
			_, err = io.Copy(io.Discard, counted)
			return err
		} else if err != nil {
			return err
		}
		// A sparse file is far larger than its bytes in the layer, so the output is counted too.
		if h.Size > b.MaxMiB<<20-max(b.unpacked, b.data.stored) {
			err = tooLarge(b.MaxMiB)
		} else {
			err = b.add(h, entries)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", quote(h.Name), err)
		}
	}
}

func (b *builder) add(h *tar.Header, content io.Reader) error {
	node, err := b.tree.Add(h)
	if err != nil {
		return err
	}
	if node != nil {
		return b.data.store(node, content)
	}
	if h.Size > 0 { // a whiteout may have content
		b.data.stored += h.Size
		_, err = io.Copy(io.Discard, content)
	}
	return err
}

// verify fails at the end of r unless its bytes have the digest. An empty digest accepts all.
func verify(r io.Reader, want spec.Digest) io.Reader {
	if want == "" {
		return r
	}
	return &verifier{Reader: r, want: want, hash: want.NewHash()}
}

type verifier struct {
	io.Reader
	want spec.Digest
	hash hash.Hash
}

func (v *verifier) Read(p []byte) (int, error) {
	n, err := v.Reader.Read(p)
	v.hash.Write(p[:n])
	if errors.Is(err, io.EOF) {
		if got := spec.DigestOf(v.hash); got != v.want {
			err = fmt.Errorf("digest mismatch: got %s, want %s", got, v.want)
		}
	}
	return n, err
}
