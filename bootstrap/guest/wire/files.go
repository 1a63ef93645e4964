package wire

import (
	"context"
	"encoding/json"
	"io"
	"io/fs"
	"time"
)

// A FileOp is what a FileCall does. The methods of [Files] describe each.
type FileOp string

// The operations.
const (
	FileStat    FileOp = "stat"
	FileList    FileOp = "list"
	FileMakeDir FileOp = "make_dir"
	FileMove    FileOp = "move"
	FileRemove  FileOp = "remove"
	FileRead    FileOp = "read"
	FileWrite   FileOp = "write"
	FileWatch   FileOp = "watch"
)

// FileCall is one operation on the guest's files.
type FileCall struct {
	Op         FileOp      `json:"op"`
	User       string      `json:"user,omitempty"`
	Path       Text        `json:"path"`
	To         Text        `json:"to,omitempty"`
	Depth      int         `json:"depth,omitempty"`
	Offset     int64       `json:"offset,omitempty"`
	Recursive  bool        `json:"recursive,omitempty"`
	Attributes *Attributes `json:"attributes,omitempty"`
}

// Attributes replace those of a file's extended attributes whose names start
// with Prefix, such as "user.example.". The keys of Values are whole names.
type Attributes struct {
	Prefix string            `json:"prefix"`
	Values map[string]string `json:"values"`
}

// FileKind is what a path in the guest leads to.
type FileKind string

// The kinds of file.
const (
	Missing   FileKind = "missing"
	Directory FileKind = "directory"
	File      FileKind = "file"
)

// Entry describes a file. The workload chooses all of its text.
type Entry struct {
	// Path is absolute.
	Path Text `json:"path"`
	// Kind is that of a link's target, and the fields below are the link's own.
	Kind     FileKind    `json:"kind"`
	Size     int64       `json:"size"`
	Mode     fs.FileMode `json:"mode"`
	Modified time.Time   `json:"modified"`
	// Owner and Group are names, or numbers where the guest has no name.
	Owner string `json:"owner"`
	Group string `json:"group"`
	// Target is what a symbolic link holds, and Resolved the absolute path that
	// it leads to in the end, if it does not dangle.
	Target   Text `json:"target,omitempty"`
	Resolved Text `json:"resolved,omitempty"`
	// Attributes are the extended attributes whose names start with "user.".
	Attributes map[string]string `json:"attributes,omitempty"`
}

// A Change is what happened to a watched file.
type Change string

// The changes. A move is Renamed under the old name, and Created under the new.
const (
	Created Change = "create"
	Written Change = "write"
	Removed Change = "remove"
	Renamed Change = "rename"
	Chmod   Change = "chmod"
)

// FileEvent is one change in a watched directory.
type FileEvent struct {
	// Name is relative to that directory.
	Name   Text   `json:"name"`
	Change Change `json:"change"`
}

// Files reaches a guest's files with one user's rights. A relative path starts
// at the working directory, and "~" or "~/..." at the user's home.
type Files struct {
	calls Calls
	user  string
}

// Files takes a user as Command.User does.
func (c Calls) Files(user string) Files { return Files{c, user} }

func (f Files) request(op FileOp, path string, call FileCall) Request {
	call.Op, call.User, call.Path = op, f.user, Text(path)
	return Request{File: &call}
}

func (f Files) entry(ctx context.Context, op FileOp, path string, call FileCall) (Entry, error) {
	reply, err := f.calls.call(ctx, f.request(op, path, call))
	return reply.Entry, err
}

// Stat describes a file.
func (f Files) Stat(ctx context.Context, path string) (Entry, error) {
	return f.entry(ctx, FileStat, path, FileCall{})
}

// List describes what a directory holds, in order of path, down to depth levels
// and at least one. It follows no link but path itself.
func (f Files) List(ctx context.Context, path string, depth int) ([]Entry, error) {
	return list[Entry](ctx, f.calls, f.request(FileList, path, FileCall{Depth: depth}))
}

// MakeDir creates a directory and its parents. One that is there gives Exists.
func (f Files) MakeDir(ctx context.Context, path string) (Entry, error) {
	return f.entry(ctx, FileMakeDir, path, FileCall{})
}

// Move renames a file or directory, and creates the parents of the new name.
func (f Files) Move(ctx context.Context, from, to string) (Entry, error) {
	return f.entry(ctx, FileMove, from, FileCall{To: Text(to)})
}

// Remove deletes a file or a whole tree. One that is missing is no error.
func (f Files) Remove(ctx context.Context, path string) error {
	_, err := f.entry(ctx, FileRemove, path, FileCall{})
	return err
}

// Write replaces a file's content in place, and creates the file and its
// parents if need be. A failure removes a file that the call created.
// attributes may be nil.
func (f Files) Write(ctx context.Context, path string, content io.Reader, attributes *Attributes) (Entry, error) {
	reply, err := f.calls.upload(ctx, f.request(FileWrite, path, FileCall{Attributes: attributes}), content)
	return reply.Entry, err
}

// Read opens a regular file at offset, until ctx ends. The Entry is that of the
// file itself, not of a link to it. Content that is cut short gives an error.
func (f Files) Read(ctx context.Context, path string, offset int64) (Entry, io.ReadCloser, error) {
	x, err := f.calls.begin(ctx, f.request(FileRead, path, FileCall{Offset: offset}))
	if err != nil {
		return Entry{}, nil, err
	}
	return x.reply.Entry, &fileReader{x: x}, nil
}

type fileReader struct {
	x    *exchange
	rest []byte
	err  error
}

func (r *fileReader) Read(p []byte) (int, error) {
	for len(r.rest) == 0 && r.err == nil {
		r.rest, r.err = r.x.next(FrameStdout)
	}
	n := copy(p, r.rest)
	r.rest = r.rest[n:]
	return n, r.err
}

func (r *fileReader) Close() error {
	r.x.close()
	return nil
}

// Watcher reports the changes in a directory.
type Watcher struct{ x *exchange }

// Watch returns once changes are being noted, and goes on until ctx ends.
func (f Files) Watch(ctx context.Context, path string, recursive bool) (*Watcher, error) {
	x, err := f.calls.begin(ctx, f.request(FileWatch, path, FileCall{Recursive: recursive}))
	if err != nil {
		return nil, err
	}
	return &Watcher{x}, nil
}

// Next waits for a change. It returns io.EOF once the directory is gone, and
// another error if changes were lost because they were not read in time.
func (w *Watcher) Next() (FileEvent, error) {
	var event FileEvent
	payload, err := w.x.next(FrameItem)
	if err != nil {
		return event, err
	}
	if err := json.Unmarshal(payload, &event); err != nil {
		return event, gone(err)
	}
	return event, nil
}

// Close stops watching, and may be called while Next waits.
func (w *Watcher) Close() { w.x.close() }
