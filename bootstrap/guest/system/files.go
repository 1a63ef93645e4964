//go:build linux

package system

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// SetNames sets the hostname and replaces the image's name-resolution files.
func SetNames(hostname string, resolvers []string) error {
	if err := unix.Sethostname([]byte(hostname)); err != nil {
		return fmt.Errorf("set the hostname: %w", err)
	}
	var resolvConf strings.Builder
	for _, resolver := range resolvers {
		resolvConf.WriteString("nameserver " + resolver + "\n")
	}
	return errors.Join(
		replaceFile("/etc/hostname", hostname+"\n"),
		replaceFile("/etc/hosts", "127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n127.0.1.1\t"+hostname+"\n"),
		replaceFile("/etc/resolv.conf", resolvConf.String()),
	)
}

// replaceFile does not follow a link, which in an image often dangles. It
// leaves a file alone that a profile has mounted.
func replaceFile(name, content string) error {
	err := unix.Unlink(name)
	if errors.Is(err, unix.EBUSY) || errors.Is(err, unix.EROFS) {
		return nil
	}
	return os.WriteFile(name, []byte(content), 0o644)
}

// OpenSharedDirs lets every user enter / and write to /tmp and /dev/shm, whatever
// mode the image gave them, unless a profile has mounted something there. A tar
// made from `mktemp -d` has a root that only its owner can enter.
func OpenSharedDirs() error {
	if root, err := os.Stat("/"); err == nil && root.Mode().Perm()&0o055 != 0o055 {
		if err := os.Chmod("/", root.Mode()|0o055); err != nil {
			return err
		}
	}
	const shared = fs.ModeDir | fs.ModeSticky | 0o777
	for _, dir := range []string{"/tmp", "/dev/shm"} {
		if info, err := os.Stat(dir); err == nil && info.Mode() == shared {
			continue
		}
		if err := errors.Join(os.MkdirAll(dir, 0o755), os.Chmod(dir, shared)); err != nil && !errors.Is(err, unix.EROFS) {
			return err
		}
	}
	return nil
}
