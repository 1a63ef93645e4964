//go:build linux

package filedigest

import (
	"cmp"
	"crypto/sha256"
	"crypto/sha512"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

func TestRemembersUntilTheFileChanges(t *testing.T) {
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	name, content := filepath.Join(t.TempDir(), "image"), make([]byte, worthKeeping)
	write := func() {
		t.Helper()
		if err := cmp.Or(os.WriteFile(name, content, 0o600), os.Chtimes(name, time.Unix(1, 0), time.Unix(1, 0))); err != nil {
			t.Fatal(err)
		}
		time.Sleep(settled)
	}
	check := func(like, want spec.Digest) {
		t.Helper()
		if got, err := Of(name, like); got != want {
			t.Fatalf("got %s, %v; want %s", got, err, want)
		}
	}
	write()
	actual := spec.DigestOfBytes(content)
	check("", actual)
	check("sha512:", spec.Digest(fmt.Sprintf("sha512:%x", sha512.Sum512(content))))

	// A planted answer shows that the file is not read again.
	entry, planted := entryFor(name, "", sha256.Size), spec.DigestOfBytes(nil)
	line, err := os.ReadFile(entry)
	if err := cmp.Or(err, os.WriteFile(entry, []byte(strings.Replace(string(line), string(actual), string(planted), 1)), 0o600)); err != nil {
		t.Fatal(err)
	}
	check("", planted)
	part, err := OfPart(name, "member", "", func() (io.ReadCloser, error) { return io.NopCloser(strings.NewReader("member")), nil })
	if part != spec.DigestOfBytes([]byte("member")) {
		t.Errorf("a part has the digest %s, %v", part, err)
	}

	// The same inode, size and modification time, with other bytes.
	content[0]++
	write()
	check("", spec.DigestOfBytes(content))
}
