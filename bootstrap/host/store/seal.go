//go:build linux

package store

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

const sealName = ".seal.json"

// seal lists a bundle's files.
type seal struct {
	Format int               `json:"format"`
	Files  map[string]sealed `json:"files"`
}

// sealed describes a file. No write can leave its inode's change time as it
// was, so a file whose Stamp still matches is not read again. That keeps a
// plan quick however large the images are.
type sealed struct {
	Mode   fs.FileMode `json:"mode"`
	Size   int64       `json:"size"`
	Stamp  string      `json:"stamp"`
	Digest spec.Digest `json:"digest"`
}

func stamp(info fs.FileInfo) string {
	stat, _ := info.Sys().(*syscall.Stat_t)
	return fmt.Sprintf("%d:%d:%d", stat.Ino, stat.Mtim.Nano(), stat.Ctim.Nano())
}

// files returns everything in a bundle but its directories and its seal.
func files(dir string) (map[string]fs.FileInfo, error) {
	found := map[string]fs.FileInfo{}
	err := fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && name != sealName {
			found[name], err = entry.Info()
		}
		return err
	})
	return found, err
}

func writeSeal(dir string, known Known) error {
	found, err := files(dir)
	if err != nil {
		return err
	}
	s := seal{Format: spec.Format, Files: map[string]sealed{}}
	for name, info := range found {
		path, digest := filepath.Join(dir, name), known[name]
		if digest == "" {
			if digest, err = digestOf(path, info); err != nil {
				return err
			}
		}
		if info.Mode().IsRegular() {
			if err := errors.Join(Sync(path), Sync(filepath.Dir(path))); err != nil {
				return err
			}
		}
		s.Files[name] = sealed{Mode: info.Mode(), Size: info.Size(), Stamp: stamp(info), Digest: digest}
	}
	return WriteJSON(filepath.Join(dir, sealName), s, 0o644)
}

func readSeal(dir string) (seal, error) {
	var s seal
	err := ReadJSON(filepath.Join(dir, sealName), &s)
	return s, err
}

func digestOf(path string, info fs.FileInfo) (spec.Digest, error) {
	if !info.Mode().IsRegular() {
		target, err := os.Readlink(path)
		return spec.DigestOfBytes([]byte(target)), err
	}
	return DigestOfFile(path)
}

// DigestOfFile reads a file, and returns its SHA-256 digest.
func DigestOfFile(path string) (spec.Digest, error) {
	f, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer f.Close()
	return spec.DigestOfReader(f, "")
}

// Sealed returns the digest that a bundle's file had when it was built.
func Sealed(dir, name string) (spec.Digest, error) {
	s, err := readSeal(dir)
	if err == nil && s.Files[name].Digest == "" {
		err = fmt.Errorf("%s has no %s: %w", dir, name, fs.ErrNotExist)
	}
	return s.Files[name].Digest, err
}

// Verify says how a bundle differs from what was built, a sentence each.
func Verify(dir string) []string {
	found, err := files(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return []string{dir + " is missing"}
	}
	s, sealErr := readSeal(dir)
	if err := errors.Join(err, sealErr); err != nil {
		return []string{fmt.Sprintf("%s cannot be checked: %v", dir, err)}
	}
	var differences []string
	for _, name := range slices.Sorted(maps.Keys(s.Files)) {
		path := filepath.Join(dir, name)
		if how := s.Files[name].compare(path, found[name]); how != "" {
			differences = append(differences, path+" "+how)
		}
		delete(found, name)
	}
	for _, name := range slices.Sorted(maps.Keys(found)) {
		differences = append(differences, filepath.Join(dir, name)+" was added")
	}
	return differences
}

func (want sealed) compare(path string, info fs.FileInfo) string {
	switch {
	case info == nil:
		return "is missing"
	case info.Mode() != want.Mode:
		return fmt.Sprintf("has mode %v instead of %v", info.Mode(), want.Mode)
	case info.Size() != want.Size:
		return "has changed"
	case stamp(info) == want.Stamp:
		return ""
	}
	if digest, err := digestOf(path, info); err != nil || digest != want.Digest {
		return "has changed"
	}
	return ""
}
