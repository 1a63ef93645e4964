//go:build linux

package drivertest

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/guest/wire"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/runtimes/machine"
)

const (
	// writeFiles makes each kind of change that a snapshot could get wrong.
	writeFiles = `
		mkdir /data /own; echo kept >/data/file; chown 7:8 /data/file; chmod 4751 /data/file; ln /data/file /data/link
		ln -s file /data/symlink; mkfifo /data/fifo; echo temporary >/tmp/file
		dd if=/dev/zero of=/data/sparse bs=1 count=1 seek=20M 2>/dev/null
		rm /bin/vi; mv /etc/ssl/certs /moved; rm -r /etc/ssl; mkdir /etc/ssl; touch /etc/ssl/new
		echo "in-memory"-only >/dev/shm/secret; dd if=/dev/urandom of=/dev/shm/large bs=1M count=20 2>/dev/null`
	describeFiles = `
		stat -c '%n %F %a %u:%g %h %s %y' /data/*; cat /data/link /tmp/file /mounted/file; find /etc/ssl; ls /moved
		test ! -e /bin/vi; test /data/file -ef /data/link; du -k /data/sparse | awk '$1 < 1000 { print "sparse" }'`
	describeMemory = `pidof sleep; cat /dev/shm/secret; md5sum /dev/shm/large`
	clones         = 3
)

func (r *rig) testSnapshots(t *testing.T) {
	parent := r.newGuest(t)
	began := time.Now()
	m, err := r.driver.Boot(t.Context(), parent.config)
	must(t, err)
	must(t, parent.adopt(t.Context(), m, false))
	t.Logf("a boot took %s", time.Since(began))
	parent.run(t, writeFiles)
	output, err := parent.client.Launch(t.Context(), wire.Command{Args: []string{"sleep", "9000"}})
	must(t, err)
	output.Close()
	files, memory := parent.run(t, describeFiles), parent.run(t, describeMemory)
	assertWhole := func(t *testing.T, g *guest) {
		t.Helper()
		g.assertPrints(t, describeFiles, files)
		g.assertPrints(t, describeMemory, memory)
		g.assertOwnIdentity(t)
	}

	for _, content := range []machine.Content{machine.Files, machine.Memory} {
		t.Run(string(content), func(t *testing.T) {
			if err := r.driver.CanSave(t.Context(), r.runtime, content); err != nil {
				t.Logf("refused: %v", err)
				return
			}
			t.Run("a save on a full disk leaves the machine whole", func(t *testing.T) {
				full := tempDir(t)
				must(t, unix.Mount("full", full, "tmpfs", 0, "size=4k"))
				defer unix.Unmount(full, unix.MNT_DETACH) //nolint:errcheck // deleting the directory would then fail
				if parent.save(t, full, content) == nil {
					t.Error("the save succeeded")
				}
				parent.thaw(t, content)
				assertWhole(t, parent)
			})

			dir := tempDir(t)
			began := time.Now()
			must(t, parent.save(t, dir, content))
			t.Logf("the save took %s", time.Since(began))
			parent.thaw(t, content)
			assertWhole(t, parent)
			snapshot, err := machine.ReadSnapshot(dir)
			must(t, err)
			if leaked := holds(t, dir, "in-memory-only"); leaked != (content == machine.Memory) {
				t.Errorf("does the snapshot hold what was only in memory? %v", leaked)
			}
			if r.driver.CanSave(t.Context(), r.runtime, machine.Files) == nil {
				t.Run("export", func(t *testing.T) { r.testExport(t, snapshot) })
			}

			guests := r.restore(t, snapshot, clones)
			must(t, os.RemoveAll(dir))
			for _, g := range guests {
				if content == machine.Memory {
					assertWhole(t, g)
				} else {
					g.assertPrints(t, describeFiles, files)
					g.assertPrints(t, "pidof sleep || ls /dev/shm", "")
					g.assertOwnIdentity(t)
				}
			}
			if content == machine.Memory && parent.Traits().OwnKernel {
				assertSharesPages(t, guests[0])
			}
			assertApart(t, guests)

			t.Run("a clone is paused and resumed", func(t *testing.T) {
				again := tempDir(t)
				must(t, guests[0].save(t, again, content))
				guests[0].stop()
				snapshot, err := machine.ReadSnapshot(again)
				must(t, err)
				r.restore(t, snapshot, 1)[0].assertPrints(t, "ls /own; "+describeFiles, guests[0].config.ID+" "+files)
			})
			for _, g := range guests {
				if g.stop(); r.runtime.Kind.Runtime().InsideEvidence && !slices.Equal(g.opened(), []string{"/own/" + g.config.ID}) {
					t.Errorf("the evidence of %s has %q", g.config.ID, g.opened())
				}
			}
		})
	}
}

// restore starts several machines from one snapshot at once.
func (r *rig) restore(t *testing.T, from machine.Snapshot, count int) []*guest {
	t.Helper()
	guests := make([]*guest, count)
	for i := range guests {
		guests[i] = r.newGuest(t)
	}
	var group errgroup.Group
	began := time.Now()
	for _, g := range guests {
		group.Go(func() error {
			m, err := r.driver.Restore(t.Context(), g.config, from)
			if err != nil {
				return err
			}
			return g.adopt(t.Context(), m, from.Content == machine.Memory)
		})
	}
	must(t, group.Wait())
	t.Logf("restoring %d took %s", count, time.Since(began))
	return guests
}

// assertApart checks that clones share neither writes nor the kernel's randomness,
// and that each knows the time.
func assertApart(t *testing.T, guests []*guest) {
	t.Helper()
	random := map[string]bool{}
	for _, g := range guests {
		random[g.run(t, "head -c 16 /dev/urandom | md5sum; echo >/own/$(hostname); hostname >/dev/shm/own")] = true
	}
	if len(random) != len(guests) {
		t.Errorf("clones drew the same random bytes: %v", random)
	}
	for _, g := range guests {
		g.assertPrints(t, "ls /own; cat /dev/shm/own", g.config.ID+" "+g.config.ID)
		// The time that a resume brings is old by as long as the guest took to act on
		// it. A clock that was never set is behind by all the time since the save.
		before := time.Now().Add(-g.greeting - 10*time.Second).Unix()
		if now, _ := strconv.ParseInt(g.run(t, "date +%s"), 10, 64); now < before || now > time.Now().Unix()+1 {
			t.Errorf("the guest's clock says %d at %d, after a resume of %s", now, time.Now().Unix(), g.greeting)
		}
	}
}

// assertSharesPages needs several clones that have each read /dev/shm/large.
func assertSharesPages(t *testing.T, g *guest) {
	t.Helper()
	rollup, err := os.ReadFile(fmt.Sprintf("/proc/%d/smaps_rollup", g.pid))
	must(t, err)
	shared := 0
	for _, match := range regexp.MustCompile(`Shared_\w+: +(\d+)`).FindAllSubmatch(rollup, -1) {
		kib, _ := strconv.Atoi(string(match[1]))
		shared += kib
	}
	if t.Logf("a clone shares %d MiB", shared>>10); shared < 20<<10 {
		t.Errorf("want at least the 20 MiB that none has written:\n%s", rollup)
	}
}

func (r *rig) testExport(t *testing.T, from machine.Snapshot) {
	var layer bytes.Buffer
	must(t, r.driver.Export(t.Context(), r.newGuest(t).config, from, &layer))
	entries, archive := map[string]string{}, tar.NewReader(&layer)
	for header, err := archive.Next(); !errors.Is(err, io.EOF); header, err = archive.Next() {
		must(t, err)
		entries[header.Name] = strings.TrimSpace(fmt.Sprintf("%c %o %d:%d %d %s", header.Typeflag, header.Mode, header.Uid, header.Gid, header.Size, header.Linkname))
	}
	for name, want := range map[string]string{
		"data/file": "0 4751 7:8 5", "data/link": "1 4751 7:8 0 data/file", "data/symlink": "2 777 0:0 0 file", "data/fifo": "6 644 0:0 0",
		"data/sparse": "0 644 0:0 20971521", "tmp/file": "0 644 0:0 10", "etc/ssl/new": "0 644 0:0 0", "bin/sh": "2 777 0:0 0 busybox",
		"bin/vi": "", "etc/ssl/certs/": "", "mounted/file": "", "dev/shm/secret": "", "proc/self": "", ".sandfleet/init": "",
	} {
		if entries[name] != want {
			t.Errorf("the layer has %s as %q, want %q", name, entries[name], want)
		}
	}
}

// holds says whether any file beneath dir has the text.
func holds(t *testing.T, dir, text string) (found bool) {
	t.Helper()
	must(t, filepath.WalkDir(dir, func(path string, entry os.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := os.ReadFile(path)
		found = found || bytes.Contains(data, []byte(text))
		return err
	}))
	return found
}
