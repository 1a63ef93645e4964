//go:build linux

// Package files is the tool that carries out one call on a guest's files. The
// init starts it as the user whom the call names.
package files

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/guest/wire"
)

// Names gives the names of a file's owner and group.
type Names func(uid, gid uint32) (owner, group string)

type server struct {
	*wire.Framer
	input io.Reader
	names Names
}

// Serve reads one wire.FileCall, whose paths are absolute, and answers it. An
// error means that the answer could not be delivered.
func Serve(input io.Reader, output io.Writer, names Names) error {
	s := server{input: input, names: names, Framer: wire.NewFramer(struct {
		io.Reader
		io.Writer
	}{input, output}, wire.MaxRequest)}
	var call wire.FileCall
	if err := s.ReadJSON(wire.FrameRequest, &call); err != nil {
		return err
	}
	entry, err := s.perform(call, string(call.Path))
	if code := codeOf(err); code != "" {
		err = &wire.Error{Code: code, Message: err.Error()}
	}
	return s.Answer(wire.Reply{Entry: entry}, err)
}

// perform returns what the call's last Reply holds.
func (s server) perform(call wire.FileCall, path string) (_ wire.Entry, err error) {
	switch call.Op {
	case wire.FileStat:
	case wire.FileMakeDir:
		err = withParents(path, func() error { return os.Mkdir(path, 0o755) })
		if info, statErr := os.Stat(path); errors.Is(err, fs.ErrExist) && statErr == nil && !info.IsDir() {
			err = &fs.PathError{Op: "mkdir", Path: path, Err: syscall.ENOTDIR}
		}
	case wire.FileMove:
		if _, err = os.Lstat(path); err == nil {
			err = withParents(string(call.To), func() error { return os.Rename(path, string(call.To)) })
		}
		path = string(call.To)
	case wire.FileWrite:
		err = s.write(path, call.Attributes)
	case wire.FileRemove:
		return wire.Entry{}, os.RemoveAll(path)
	case wire.FileRead:
		return wire.Entry{}, s.read(path, call.Offset)
	case wire.FileList:
		return wire.Entry{}, s.list(path, call.Depth)
	case wire.FileWatch:
		return wire.Entry{}, s.watch(path, call.Recursive)
	default:
		err = wire.ErrOldInit
	}
	if err != nil {
		return wire.Entry{}, err
	}
	return s.stat(path)
}

func codeOf(err error) wire.ErrorCode {
	switch errno, _ := errors.AsType[syscall.Errno](err); errno {
	case syscall.ENOENT:
		return wire.NoSuchFile
	case syscall.EEXIST, syscall.ENOTEMPTY:
		return wire.Exists
	case syscall.EACCES, syscall.EPERM, syscall.EROFS:
		return wire.Denied
	case syscall.ENOSPC, syscall.EDQUOT:
		return wire.DiskFull
	case syscall.EISDIR, syscall.ENOTDIR, syscall.ENXIO:
		return wire.WrongKind
	default:
		return ""
	}
}

// withParents creates the directories above path if create needs them.
func withParents(path string, create func() error) error {
	if err := create(); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(filepath.Clean(path)), 0o755); err != nil {
		return err
	}
	return create()
}

// openRegular refuses devices and pipes, which might never end, without waiting for them.
func openRegular(path string, flags int) (*os.File, fs.FileInfo, error) {
	file, err := os.OpenFile(path, flags|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0o666)
	if err != nil {
		return nil, nil, err
	}
	info, err := file.Stat()
	if err == nil && !info.Mode().IsRegular() {
		what := "not a regular file"
		if info.IsDir() {
			what = "a directory"
		}
		err = &wire.Error{Code: wire.WrongKind, Message: fmt.Sprintf("%s is %s", path, what)}
	}
	if err != nil {
		return nil, nil, errors.Join(err, file.Close())
	}
	return file, info, nil
}

func (s server) read(path string, offset int64) error {
	file, info, err := openRegular(path, os.O_RDONLY)
	if err != nil {
		return err
	}
	defer file.Close()
	if _, err := file.Seek(offset, io.SeekStart); err != nil {
		return err
	}
	if err := s.Answer(wire.Reply{Entry: s.describe(path, info)}, nil); err != nil {
		return err
	}
	return s.WriteFrom(wire.FrameStdout, file)
}

func (s server) write(path string, attributes *wire.Attributes) error {
	_, missing := os.Lstat(path)
	var file *os.File
	err := withParents(path, func() (err error) {
		file, _, err = openRegular(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC)
		return err
	})
	if err != nil {
		return err
	}
	if missing != nil {
		// This changes nothing, but gives watchers the chmod event that E2B's clients count on.
		_ = file.Chown(os.Getuid(), -1)
	}
	if err = s.Answer(wire.Reply{}, nil); err == nil {
		err = s.ReadInto(file)
	}
	if err == nil && attributes != nil {
		err = replaceAttributes(path, *attributes)
	}
	if err = errors.Join(err, file.Close()); err != nil && missing != nil {
		_ = os.Remove(path)
	}
	return err
}

func (s server) list(dir string, depth int) error {
	children, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	if err := s.Answer(wire.Reply{}, nil); err != nil {
		return err
	}
	return s.sendEntries(dir, children, depth)
}

// sendEntries leaves out what vanishes meanwhile, and what lies in directories
// that the user may not read.
func (s server) sendEntries(dir string, children []fs.DirEntry, depth int) error {
	for _, child := range children {
		path := filepath.Join(dir, child.Name())
		entry, err := s.stat(path)
		if err != nil {
			continue
		}
		if err = s.WriteJSON(wire.FrameItem, entry); err == nil && child.IsDir() && depth > 1 {
			grandchildren, _ := os.ReadDir(path)
			err = s.sendEntries(path, grandchildren, depth-1)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
