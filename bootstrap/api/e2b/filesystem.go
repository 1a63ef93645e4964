//go:build linux

package e2b

import (
	"cmp"
	"io/fs"
	"path"
	"strings"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/guest/wire"
)

// metadataPrefix starts the extended attributes that hold a file's metadata.
const metadataPrefix = "user.e2b."

// fileRequest is every request about files.
type fileRequest struct {
	Path        string `json:"path"`
	Depth       int    `json:"depth"`
	Source      string `json:"source"`
	Destination string `json:"destination"`
	Recursive   bool   `json:"recursive"`
	WithEntry   bool   `json:"includeEntry"`
	Watcher     string `json:"watcherId"`
}

func (r fileRequest) path() string { return cmp.Or(r.Path, ".") }

type entry struct {
	Name        string            `json:"name"`
	Type        string            `json:"type,omitempty"`
	Path        string            `json:"path"`
	Size        int64             `json:"size,string"`
	Mode        uint32            `json:"mode"`
	Permissions string            `json:"permissions"`
	Owner       string            `json:"owner"`
	Group       string            `json:"group"`
	Modified    time.Time         `json:"modifiedTime"`
	IsLink      bool              `json:"isSymlink,omitempty"`
	Target      string            `json:"symlinkTarget,omitempty"`
	Metadata    map[string]string `json:"metadata,omitempty"`
}

type entryAnswer struct {
	Entry entry `json:"entry"`
}

var fileTypes = map[wire.FileKind]string{wire.File: "FILE_TYPE_FILE", wire.Directory: "FILE_TYPE_DIRECTORY", wire.Missing: "FILE_TYPE_SYMLINK"}

func entryOf(e wire.Entry) entry {
	out := entry{
		Name: path.Base(string(e.Path)), Type: fileTypes[e.Kind], Path: string(e.Path), Size: e.Size, Mode: uint32(e.Mode.Perm()), Permissions: e.Mode.String(),
		Owner: e.Owner, Group: e.Group, Modified: e.Modified.UTC(), IsLink: e.Mode&fs.ModeSymlink != 0, Target: string(cmp.Or(e.Resolved, e.Target)),
	}
	// A workload can set any time, and one that no client can read would spoil a whole listing.
	if year := out.Modified.Year(); year < 1 || year > 9999 {
		out.Modified = time.Unix(0, 0).UTC()
	}
	for name, value := range e.Attributes {
		if key, ours := strings.CutPrefix(name, metadataPrefix); ours {
			if out.Metadata == nil {
				out.Metadata = map[string]string{}
			}
			out.Metadata[key] = value
		}
	}
	return out
}

func answerWith(e wire.Entry, err error) (entryAnswer, error) { return entryAnswer{entryOf(e)}, err }

func stat(c *call, request fileRequest) (entryAnswer, error) {
	return answerWith(c.files().Stat(c.ctx, request.path()))
}

func makeDir(c *call, request fileRequest) (entryAnswer, error) {
	return answerWith(c.files().MakeDir(c.ctx, request.path()))
}

func move(c *call, request fileRequest) (entryAnswer, error) {
	if request.Source == "" || request.Destination == "" {
		return entryAnswer{}, errNoPath
	}
	return answerWith(c.files().Move(c.ctx, request.Source, request.Destination))
}

func remove(c *call, request fileRequest) (empty, error) {
	if request.Path == "" {
		return empty{}, errNoPath
	}
	return empty{}, c.files().Remove(c.ctx, request.Path)
}

func listDir(c *call, request fileRequest) (map[string][]entry, error) {
	listed, err := c.files().List(c.ctx, request.path(), request.Depth)
	entries := make([]entry, len(listed))
	for i, e := range listed {
		entries[i] = entryOf(e)
	}
	return map[string][]entry{"entries": entries}, err
}
