//go:build linux

package image_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/image"
	it "github.com/sandfleet/terraform-provider-sandfleet/test/imagetest"
)

// All in one directory, which takes the index to two levels. A third are directories,
// which is more than an inode can count.
func TestFromOneFileTo200000(t *testing.T) {
	t.Parallel()
	for _, count := range []int{1, 3000, 200_000} {
		entries := make([]it.Entry, count)
		for i := range entries {
			if entries[i] = it.File(fmt.Sprint("many/entry-", i), ""); i%3 == 1 {
				entries[i] = it.Dir(entries[i].Name)
			} else if i%100 == 0 {
				entries[i].Content = "x"
			}
		}
		ext4, erofs := build(t, image.Options{}, it.Tar(t, entries...))
		if os.Geteuid() != 0 {
			continue
		}
		for _, path := range []string{ext4, erofs} {
			it.Mounted(t, path, "ro", func(dir string) error {
				if listed, err := os.ReadDir(dir + "/many"); len(listed) != count {
					return errors.Join(fmt.Errorf("%s lists %d entries of %d", path, len(listed), count), err)
				}
				for i := 0; i < count; i += 7 {
					if _, err := os.Lstat(filepath.Join(dir, entries[i].Name)); err != nil {
						return err
					}
				}
				return nil
			})
		}
	}
}

func TestSizeGivesAWritableFilesystem(t *testing.T) {
	t.Parallel()
	ext4, _ := build(t, image.Options{SizeMiB: 300}, sampleLayers(t)...)
	if info, err := os.Stat(ext4); err != nil || info.Size() != 300<<20 {
		t.Fatalf("the file is not 300 MiB: %v, %v", info, err)
	}
	if !strings.Contains(it.Run(t, "dumpe2fs", "-h", ext4), "has_journal") {
		t.Error("there is no journal")
	}
	it.Mounted(t, ext4, "rw", func(dir string) error {
		var stat unix.Statfs_t
		if err := unix.Statfs(dir, &stat); err != nil || stat.Bavail < 270<<8 || stat.Ffree < 18_000 {
			return errors.Join(fmt.Errorf("only %d blocks and %d inodes are free", stat.Bavail, stat.Ffree), err)
		}
		errs := []error{os.WriteFile(dir+"/big", make([]byte, 8<<20), 0o644), os.Remove(dir + "/old"), os.Remove(dir + "/wide/file1")}
		for i := range 2000 {
			errs = append(errs, os.WriteFile(fmt.Sprint(dir, "/wide/new", i), []byte("new"), 0o644))
		}
		return errors.Join(errs...)
	})
	it.Fsck(t, ext4)
}

func TestTooSmallASizeNamesOneThatFits(t *testing.T) {
	t.Parallel()
	layer := it.Tar(t, it.File("big", strings.Repeat("x", 5<<20)))
	_, err := buildPath(t.Context(), string(layoutOf(t, it.Plain, layer)), image.Options{Ext4: filepath.Join(t.TempDir(), "out"), SizeMiB: 5})
	match := regexp.MustCompile(`does not fit in 5 MiB: it needs (\d+) MiB`).FindStringSubmatch(fmt.Sprint(err))
	if match == nil {
		t.Fatalf("got %v", err)
	}
	need, _ := strconv.ParseInt(match[1], 10, 64)
	build(t, image.Options{SizeMiB: need}, layer)
}

func TestAccessControlLists(t *testing.T) {
	t.Parallel()
	// user::rw-, user:1000:r--, group::r--, mask::r--, other::r--
	const acl = "\x02\x00\x00\x00" + "\x01\x00\x06\x00\xff\xff\xff\xff" + "\x02\x00\x04\x00\xe8\x03\x00\x00" +
		"\x04\x00\x04\x00\xff\xff\xff\xff" + "\x10\x00\x04\x00\xff\xff\xff\xff" + "\x20\x00\x04\x00\xff\xff\xff\xff"
	ext4, _ := build(t, image.Options{}, it.Tar(t,
		it.Dir("d").Xattr("system.posix_acl_default", acl),
		it.File("d/f", "").Xattr("system.posix_acl_access", acl).Xattr("com.apple.provenance", "x")))
	got := it.SurveyImage(t, ext4)
	if d, f := got["/d"].Xattrs, got["/d/f"].Xattrs; d["system.posix_acl_default"] != acl || f["system.posix_acl_access"] != acl || len(f) != 1 {
		t.Errorf("got %q and %q", d, f)
	}
}
