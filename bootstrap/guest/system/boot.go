//go:build linux

// Package system brings a guest up: its root, mounts, network and names. Boot
// and Halt are for a real kernel; the rest also serves under gVisor.
package system

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"runtime"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// OpenFiles replaces the kernel's hard limit of 4096, which builds run into.
const OpenFiles = 1 << 16

// Boot turns what the kernel leaves to process 1 into a usable system.
func Boot() (Options, error) {
	if inInitrd() {
		return Options{}, leaveInitrd()
	}
	// An initrd may have mounted these already.
	for _, m := range kernelMounts[:2] {
		if err := m.mount(); err != nil && !errors.Is(err, unix.EBUSY) {
			return Options{}, err
		}
	}
	commandLine, err := os.ReadFile("/proc/cmdline")
	if err != nil {
		return Options{}, err
	}
	options, err := ParseOptions(string(commandLine))
	if err != nil {
		return Options{}, err
	}
	if err := makeRootWritable(options.Scratch); err != nil {
		return Options{}, err
	}
	if err := mountKernelFilesystems(); err != nil {
		return Options{}, err
	}
	if options.Mounts != "" {
		if err := mountShares(options.Mounts); err != nil {
			return Options{}, err
		}
	}
	if err := configureNetwork(options); err != nil {
		return Options{}, err
	}
	return options, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: OpenFiles, Max: OpenFiles})
}

// Halt stops the machine, and returns only if the kernel refuses.
func Halt() error {
	// Each step is best effort: the machine must stop whatever happens.
	_ = unix.Kill(-1, unix.SIGKILL)
	for {
		if _, err := unix.Wait4(-1, nil, 0, nil); errors.Is(err, unix.ECHILD) {
			break
		}
	}
	unix.Sync()
	_ = unix.Mount("", "/", "", unix.MS_REMOUNT|unix.MS_RDONLY, "")
	_ = unix.IoctlSetInt(unix.Stderr, unix.TCSBRK, 1) // waits for the console to drain
	if runtime.GOARCH == "amd64" {
		// Firecracker has no power button on x86, and exits on a reset.
		return unix.Reboot(unix.LINUX_REBOOT_CMD_RESTART)
	}
	return unix.Reboot(unix.LINUX_REBOOT_CMD_POWER_OFF)
}

// AddEntropy seeds the kernel's generator. A microVM has so little entropy of
// its own that getrandom could otherwise block.
func AddEntropy(seed []byte) error {
	random, err := os.OpenFile("/dev/urandom", os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer random.Close()
	// struct rand_pool_info: bits of entropy, bytes of data, the data.
	pool := binary.NativeEndian.AppendUint32(nil, uint32(8*len(seed)))
	pool = append(binary.NativeEndian.AppendUint32(pool, uint32(len(seed))), seed...)
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, random.Fd(), unix.RNDADDENTROPY, uintptr(unsafe.Pointer(&pool[0]))); errno != 0 {
		return fmt.Errorf("add entropy: %w", errno)
	}
	// A generator that was ready before would use the seed only minutes later.
	// One that is not ready yet refuses, and takes the seed when it is.
	_ = unix.IoctlSetInt(int(random.Fd()), unix.RNDRESEEDCRNG, 0)
	return nil
}
