//go:build linux

package system

import (
	"fmt"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The versions of Landlock that first let a file move between directories, that
// first judged truncation, and that first kept signals and abstract sockets within a domain.
const landlockWithMoves, landlockWithTruncation, landlockWithScopes = 2, 3, 6

// LandlockVersion fails if the kernel's Landlock is missing or too old.
func LandlockVersion() (int, error) {
	version, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, 0, 0, unix.LANDLOCK_CREATE_RULESET_VERSION)
	if errno != 0 {
		return 0, fmt.Errorf("the kernel has no Landlock: %w", errno)
	}
	if version < landlockWithMoves {
		return 0, fmt.Errorf("the kernel's Landlock is version %d, and %d is needed", version, landlockWithMoves)
	}
	return int(version), nil
}

// Landlock keeps the calling thread, and what it starts, to the files beneath its
// root, whatever descriptor or link might lead out. They can also make no device
// node, change no mount, and trace no process from outside.
//
// go-landlock is not used because it restricts every thread, and the init's others
// must still mount.
func Landlock() error {
	version, err := LandlockVersion()
	if err != nil {
		return err
	}
	everyRight := uint64(unix.LANDLOCK_ACCESS_FS_REFER<<1 - 1)
	if version >= landlockWithTruncation {
		everyRight |= unix.LANDLOCK_ACCESS_FS_TRUNCATE
	}
	handled := unix.LandlockRulesetAttr{Handled_access_fs: everyRight}
	if version >= landlockWithScopes {
		handled.Scoped = unix.LANDLOCK_SCOPE_SIGNAL | unix.LANDLOCK_SCOPE_ABSTRACT_UNIX_SOCKET
	}
	root, err := os.Open("/")
	if err != nil {
		return err
	}
	defer root.Close()
	ruleset, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, uintptr(unsafe.Pointer(&handled)), unsafe.Sizeof(handled), 0)
	if errno == 0 {
		defer unix.Close(int(ruleset))
		rule := unix.LandlockPathBeneathAttr{
			Allowed_access: everyRight &^ (unix.LANDLOCK_ACCESS_FS_MAKE_CHAR | unix.LANDLOCK_ACCESS_FS_MAKE_BLOCK), Parent_fd: int32(root.Fd()),
		}
		_, _, errno = unix.Syscall6(unix.SYS_LANDLOCK_ADD_RULE, ruleset, unix.LANDLOCK_RULE_PATH_BENEATH, uintptr(unsafe.Pointer(&rule)), 0, 0, 0)
	}
	if errno == 0 {
		_, _, errno = unix.Syscall(unix.SYS_LANDLOCK_RESTRICT_SELF, ruleset, 0, 0)
	}
	if errno != 0 {
		return fmt.Errorf("apply Landlock: %w", errno)
	}
	return nil
}
