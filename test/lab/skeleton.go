//go:build linux

package lab

import (
	"errors"
	"os"
	"path/filepath"
)

const (
	initPath = "/usr/lib/lab/init"
	// toolsDir has busybox's ps, ip, wget and so on. It is on the PATH of
	// Host.Run and of no login, so the product cannot come to rely on them.
	toolsDir = "/usr/lib/lab/bin"
)

// initScript undoes systemd-nspawn's read-only mounts of v1 controllers.
const initScript = `#!/bin/sh
if [ ! -e /sys/fs/cgroup/cgroup.controllers ]; then
	for hierarchy in /sys/fs/cgroup/*; do
		[ -L "$hierarchy" ] || mount -o remount,bind,rw "$hierarchy"
	done
fi
exec /lib/systemd/systemd
`

// maskedUnits would reach for the machine's kernel, change files on a timer, or
// slow the boot down.
var maskedUnits = []string{
	"apt-daily.timer", "apt-daily-upgrade.timer", "console-getty.service", "dev-hugepages.mount",
	"dpkg-db-backup.timer", "e2scrub_all.timer", "e2scrub_reap.service", "fstrim.timer", "getty.target",
	"getty-static.service", "ldconfig.service", "modprobe@.service", "motd-news.timer",
	"proc-sys-fs-binfmt_misc.automount", "sys-fs-fuse-connections.mount", "sys-kernel-config.mount",
	"sys-kernel-debug.mount", "sys-kernel-tracing.mount", "systemd-binfmt.service",
	"systemd-journal-catalog-update.service", "systemd-journal-flush.service", "systemd-logind.service",
	"systemd-modules-load.service", "systemd-pstore.service", "systemd-sysctl.service",
	"systemd-timesyncd.service", "systemd-tmpfiles-clean.timer", "systemd-update-utmp.service",
}

// createSkeleton writes the layer that all hosts have on top of their packages.
func (w *world) createSkeleton() error {
	w.skeleton = filepath.Join(w.dir, "skeleton")
	busybox, applets, err := readBusybox()
	if err != nil {
		return err
	}
	var errs []error
	file := func(path, content string, mode os.FileMode) {
		errs = append(errs, writeFile(filepath.Join(w.skeleton, path), content, mode))
	}
	link := func(target, path string) {
		path = filepath.Join(w.skeleton, path)
		errs = append(errs, os.MkdirAll(filepath.Dir(path), 0o755), os.Symlink(target, path))
	}
	file(initPath, initScript, 0o755)
	file("/etc/resolv.conf", resolverConfig, 0o644)
	file("/etc/ssl/certs/ca-certificates.crt", w.ca.PEM, 0o644)
	file("/etc/sudoers.d/"+Login, Login+" ALL=(ALL) NOPASSWD: ALL\n", 0o440)
	file("/etc/systemd/system.conf.d/lab.conf", "[Manager]\nDefaultTimeoutStopSec=20s\n", 0o644)
	file(toolsDir+"/busybox", string(busybox), 0o755)
	for _, applet := range applets {
		link("busybox", toolsDir+"/"+applet)
	}
	for _, unit := range maskedUnits {
		link("/dev/null", "/etc/systemd/system/"+unit)
	}
	return errors.Join(errs...)
}
