//go:build linux

package lab

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	dirPrefix    = "sflab" // short, because tests put Unix sockets beneath it
	manifestName = "lab.json"
)

// manifest is what the process outside the namespaces made for those inside.
type manifest struct {
	Assets  *assets
	Cgroups cgroups
}

func (w *world) readManifest() error {
	data, err := os.ReadFile(filepath.Join(w.dir, manifestName))
	if err != nil {
		return err
	}
	return json.Unmarshal(data, &w.manifest)
}

// runOutside starts this program again in new namespaces, and afterwards
// removes the two things that outlive them: a directory and cgroups.
func runOutside(parts []Part) (code int, err error) {
	w := &world{}
	if w.Assets, err = prepare(parts); err != nil {
		return 0, err
	}
	sweepAbandoned()
	if w.dir, err = os.MkdirTemp("", dirPrefix); err != nil {
		return 0, err
	}
	lock, err := lockDir(w.dir)
	if err != nil {
		return 0, err
	}
	defer lock.Close()
	defer func() { err = errors.Join(err, w.remove()) }()
	if err := os.Chmod(w.dir, 0o777|os.ModeSticky); err != nil {
		return 0, err
	}
	if w.Cgroups, err = newLabCgroups(filepath.Base(w.dir)); err != nil {
		return 0, err
	}
	data, err := json.Marshal(w.manifest)
	if err != nil {
		return 0, err
	}
	if err := os.WriteFile(filepath.Join(w.dir, manifestName), data, 0o600); err != nil {
		return 0, err
	}

	// The kernel sends Pdeathsig when the starting thread ends, not the process.
	runtime.LockOSThread()
	cmd, err := startSelf(append(insideEnvironment(), stageVariable+"="+stageInit, dirVariable+"="+w.dir, "TMPDIR="+w.dir),
		&syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNET | unix.CLONE_NEWNS | unix.CLONE_NEWPID, Pdeathsig: unix.SIGKILL})
	if err != nil {
		return 0, fmt.Errorf("create namespaces (a container must be privileged): %w", err)
	}
	if err := cmd.Wait(); cmd.ProcessState == nil {
		return 0, err
	}
	return exitCode(cmd.ProcessState.Sys().(syscall.WaitStatus)), nil
}

// insideEnvironment leaves out what points at services beyond the lab.
func insideEnvironment() []string {
	return slices.DeleteFunc(os.Environ(), func(entry string) bool {
		name, _, _ := strings.Cut(strings.ToUpper(entry), "=")
		return slices.Contains([]string{"HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY", "SSH_AUTH_SOCK", "DOCKER_HOST", "NOTIFY_SOCKET"}, name)
	})
}

// runInit is process 1 of the lab. It is a process of its own because reaping
// orphans in the test binary would steal exit statuses from os/exec.
func runInit(dir string) (int, error) {
	if err := isolateMounts(dir); err != nil {
		return 0, err
	}
	cmd, err := startSelf(append(os.Environ(), stageVariable+"="+stageRun), nil)
	if err != nil {
		return 0, err
	}
	for {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, 0, nil)
		if err != nil && !errors.Is(err, unix.EINTR) {
			return 0, fmt.Errorf("wait for the tests: %w", err)
		}
		if pid == cmd.Process.Pid {
			return exitCode(status), nil
		}
	}
}

// startSelf runs this program again and passes termination signals on to it.
func startSelf(env []string, attr *syscall.SysProcAttr) (*exec.Cmd, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	cmd := exec.Command(self, os.Args[1:]...)
	cmd.Env, cmd.SysProcAttr = env, attr
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, unix.SIGINT, unix.SIGTERM, unix.SIGHUP, unix.SIGQUIT)
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	go func() {
		for received := range signals {
			_ = cmd.Process.Signal(received)
		}
	}()
	return cmd, nil
}

func exitCode(status syscall.WaitStatus) int {
	if status.Signaled() {
		return 128 + int(status.Signal())
	}
	return status.ExitStatus()
}

// isolateMounts hides the machine's processes, daemons and resolver.
func isolateMounts(dir string) error {
	resolvConf, err := filepath.EvalSymlinks("/etc/resolv.conf")
	if err != nil {
		return err
	}
	ours := filepath.Join(dir, "resolv.conf")
	if err := os.WriteFile(ours, []byte(resolverConfig), 0o644); err != nil {
		return err
	}
	if err := mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return err
	}
	if err := errors.Join(mount("proc", "/proc", "proc", 0, ""), mount("tmpfs", "/run", "tmpfs", 0, "mode=755")); err != nil {
		return err
	}
	if strings.HasPrefix(resolvConf, "/run/") {
		return writeFile(resolvConf, resolverConfig, 0o644)
	}
	return mount(ours, resolvConf, "", unix.MS_BIND, "")
}

func mount(source, target, kind string, flags uintptr, options string) error {
	if err := unix.Mount(source, target, kind, flags, options); err != nil {
		return fmt.Errorf("mount %s on %s: %w", source, target, err)
	}
	return nil
}

func (w *world) remove() error {
	return errors.Join(w.Cgroups.remove(), os.RemoveAll(w.dir))
}

// lockDir marks a lab's directory as in use for as long as the file is open.
func lockDir(dir string) (*os.File, error) {
	file, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		_ = file.Close()
		return nil, fmt.Errorf("lock %s: %w", dir, err)
	}
	return file, nil
}

// sweepAbandoned removes what labs that were killed outright left behind.
func sweepAbandoned() {
	manifests, _ := filepath.Glob(filepath.Join(os.TempDir(), dirPrefix+"*", manifestName))
	for _, path := range manifests {
		abandoned := &world{dir: filepath.Dir(path)}
		// Anyone can write to the temporary directory, so only root's word counts.
		var info unix.Stat_t
		if unix.Lstat(abandoned.dir, &info) != nil || info.Uid != 0 || unix.Lstat(path, &info) != nil || info.Uid != 0 {
			continue
		}
		lock, err := lockDir(abandoned.dir)
		if err != nil {
			continue
		}
		if abandoned.readManifest() == nil {
			_ = abandoned.remove()
		}
		_ = lock.Close()
	}
}
