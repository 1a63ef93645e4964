package image

import (
	"archive/tar"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/image/tree"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

const ownDir = ".sandfleet"

// neededDirs are made unless the image has them. The kernel's own must be real directories;
// for the others a link to one will do.
var neededDirs = []struct {
	name   string
	mode   int64
	follow bool
}{
	{"proc", 0o555, false},
	{"sys", 0o555, false},
	{"dev", 0o755, false},
	{"lost+found", 0o700, false}, // e2fsck wants it
	{"tmp", 0o1777, true},
	{"run", 0o755, true},
	{"etc", 0o755, true},
	{ownDir, 0o755, false},
	{ownDir + "/mnt", 0o755, false},
}

// addOwnFiles adds, as a last layer, what a boot needs and the user's files. Whatever the
// image has at /.sandfleet is removed first: a link there could otherwise divert the init.
func (b *builder) addOwnFiles(config spec.ImageConfig) error {
	encoded, err := json.Marshal(config)
	if err != nil {
		return err
	}
	b.tree.Remove(ownDir)
	for _, dir := range neededDirs {
		if b.tree.IsDir(dir.name, dir.follow) {
			continue
		}
		if _, err := b.tree.Add(&tar.Header{Typeflag: tar.TypeDir, Name: dir.name, Mode: dir.mode}); err != nil {
			return refusal("add /"+dir.name, err)
		}
	}

	files := slices.SortedStableFunc(slices.Values(b.Files), func(a, b spec.ImageFile) int { return strings.Compare(a.Path, b.Path) })
	for _, file := range append(files,
		spec.ImageFile{Path: "/" + ownDir + "/image.json", Content: append(encoded, '\n'), Mode: 0o644},
		spec.ImageFile{Path: "/" + ownDir + "/init", Content: b.Init, Mode: 0o755},
	) {
		if err := b.addFile(file); err != nil {
			return spec.Fail("add "+quote(file.Path), err, "Choose another path for the file.")
		}
	}
	return nil
}

func (b *builder) addFile(file spec.ImageFile) error {
	if b.tree.IsDir(file.Path, true) {
		return errors.New("the image has a directory there")
	}
	// A layer's entry would replace such a file with a directory. From a user it is a mistake.
	for parent := path.Dir(file.Path); len(parent) > 1; parent = path.Dir(parent) {
		if node := b.tree.Stat(parent); node != nil && node.Type != tree.Dir {
			return fmt.Errorf("%s is not a directory in the image", quote(parent))
		}
	}
	return b.add(&tar.Header{
		Typeflag: tar.TypeReg, Name: file.Path, Size: int64(len(file.Content)),
		Mode: int64(file.Mode), Uid: int(file.UID), Gid: int(file.GID),
	}, bytes.NewReader(file.Content))
}
