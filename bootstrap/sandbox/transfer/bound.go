//go:build linux

package transfer

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"time"
)

// entryCost is the room that a file takes besides its content.
const entryCost = 4096

// Bounded is a Sandbox whose copies out fail beyond MaxMiB, once unpacked. The
// sandbox's disk limit is no bound, since holes and hard links take no room there.
type Bounded struct {
	Sandbox
	MaxMiB int64
}

// CopyOut writes the archive anew, so that nothing unpacks to more than was counted.
// If the sandbox fails, such as by a timeout, CopyOut returns even though a write
// to archive is still blocked.
func (b Bounded) CopyOut(ctx context.Context, path string, archive io.Writer) error {
	const stuckWrite = 2 * time.Second
	return pipeWithin(stuckWrite,
		func(w io.Writer) error { return b.Sandbox.CopyOut(ctx, path, w) },
		func(r io.Reader) error { return b.rewrite(tar.NewWriter(archive), tar.NewReader(r)) })
}

func (b Bounded) rewrite(out *tar.Writer, in *tar.Reader) error {
	for room := b.MaxMiB << 20; ; {
		header, err := in.Next()
		if errors.Is(err, io.EOF) {
			return out.Close()
		} else if err != nil {
			return fmt.Errorf("read the archive: %w", err)
		}
		if header.Size < 0 || header.Size > room-entryCost {
			return fmt.Errorf("the copy is larger than %d MiB: raise --max-mib if you expect that", b.MaxMiB)
		}
		room -= header.Size + entryCost
		if header.Typeflag == tar.TypeGNUSparse {
			header.Typeflag = tar.TypeReg
		}
		err = out.WriteHeader(&tar.Header{
			Typeflag: header.Typeflag, Name: header.Name, Linkname: header.Linkname,
			Size: header.Size, Mode: header.Mode & 0o777, ModTime: header.ModTime, Format: tar.FormatPAX,
		})
		if err == nil {
			_, err = io.Copy(out, in)
		}
		if err != nil {
			return fmt.Errorf("copy %q: %w", header.Name, err)
		}
	}
}
