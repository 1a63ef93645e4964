//go:build linux && amd64

package boot_test

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
)

const readOnly = ",readonly=on"

func TestScratchImage(t *testing.T) {
	lab.Require(t)
	t.Parallel()
	const script = `
		echo "ids $(/busybox id -u):$(/busybox id -g) in $PWD with $GREETING and $*"
		echo kept >/tmp/file && echo "tmp $(/busybox cat /tmp/file)" >/dev/stdout
		echo "kernel $(/busybox ls -d /proc/1 /sys/kernel /dev/pts/ptmx /dev/shm | /busybox xargs)"
		/busybox ip link show lo | /busybox grep -o LOOPBACK,UP
		orphan=$(/busybox sh -c '/busybox sleep 0.1 >/dev/null & echo $!')
		for try in $(/busybox seq 300); do [ -e /proc/$orphan ] && /busybox sleep 0.1 || break; done
		[ -e /proc/$orphan ] || echo reaped
		exit 7`
	root := build(t, files{"busybox": machineFile(t, "busybox")}, v1.Config{
		Entrypoint: []string{"/busybox", "sh", "-c", script, "sh"}, Cmd: []string{"the image's command"},
		Env: []string{"GREETING=two words"}, User: "1234:5678", WorkingDir: "/not/in/the/image",
	})
	assertLines(t, boot(t, "ro", root+readOnly),
		"ids 1234:5678 in /not/in/the/image with two words and the image's command",
		"tmp kept",
		"kernel /dev/pts/ptmx /dev/shm /proc/1 /sys/kernel",
		"LOOPBACK,UP",
		"reaped",
		"sandfleet-init: exit status 7")
}

func TestAlpineLikeImageWithNetworkAndDisks(t *testing.T) {
	lab.Require(t)
	t.Parallel()
	content := files{
		"bin/busybox":     machineFile(t, "busybox"),
		"etc/passwd":      "root:x:0:0::/root:/bin/sh\napp:x:100:101::/srv/app:/bin/sh\n",
		"etc/group":       "root:x:0:\napp:x:101:\nvideo:x:27:root,app\n",
		"etc/resolv.conf": "-> ../run/resolve/stub-resolv.conf",
		"bin/report": `#!/bin/sh
			id
			echo "$HOME on $(hostname) got $# arguments: $1"
			cat /etc/resolv.conf /data/shared/file /etc/single
			ip -o address show eth0 | grep -o '2001:db8::2/64'
			ip link show eth0 | grep -o 'mtu 1400'
			nc 192.0.2.100 80
			touch /data/shared/new
			cat /dev/zero >/tmp/fill
			[ "$(du -m /tmp/fill | cut -f1)" -le 16 ] && echo bounded`,
	}
	for _, applet := range strings.Fields("sh id hostname cat ip grep nc touch du cut") {
		content["bin/"+applet] = "-> /bin/busybox"
	}
	root := build(t, content, v1.Config{Entrypoint: []string{"report"}, Cmd: []string{"replaced"}, User: "app"})
	scratch := makeDisk(t, nil)
	mounts := makeDisk(t, files{"targets.json": `["/data/shared", "/etc/single"]`, "0/file": "in a directory\n", "1": "on its own\n"})

	console := boot(t, `ro sandfleet.scratch=/dev/vdb sandfleet.mounts=/dev/vdc sandfleet.hostname=box sandfleet.mtu=1400 `+
		`sandfleet.address=192.0.2.15/32,2001:db8::2/64 sandfleet.gateway=192.0.2.2 sandfleet.dns=192.0.2.3 -- "one word" two`,
		root+readOnly, scratch, mounts+readOnly)
	assertLines(t, console,
		"uid=100(app) gid=101(app) groups=27(video)",
		"/srv/app on box got 2 arguments: one word",
		"nameserver 192.0.2.3", "in a directory", "on its own", "2001:db8::2/64", "mtu 1400", "greetings",
		"touch: /data/shared/new: Read-only file system",
		"cat: write error: No space left on device", "bounded",
		"sandfleet-init: exit status 0")
}

func TestMergedUsrImageKeepsItsWrites(t *testing.T) {
	lab.Require(t)
	t.Parallel()
	content := files{
		"bin": "-> usr/bin", "lib": "-> usr/lib", "lib64": "-> usr/lib64", "var/run": "-> /run",
		"usr/bin/sh": machineFile(t, "/bin/sh"), "usr/bin/busybox": machineFile(t, "busybox"),
	}
	for _, library := range regexp.MustCompile(`/\S+`).FindAllString(run(t, "ldd", "/bin/sh"), -1) {
		content["usr"+strings.TrimPrefix(library, "/usr")] = machineFile(t, library)
	}
	const script = `
		echo "uid $(busybox id -u) on $(busybox hostname)"
		busybox nc 192.0.2.100 80
		echo written >/bin/note
		trap 'echo asked to stop; kill -KILL $$' TERM
		kill -INT 1 # as Ctrl-Alt-Del does
		while :; do :; done`
	root := build(t, content, v1.Config{Cmd: []string{"/bin/sh", "-c", script}}, "--size-mib", "64")

	assertLines(t, boot(t, "rw ip=192.0.2.15::192.0.2.2:255.255.255.0:merged:eth0:off", root),
		"uid 0 on merged", "greetings", "asked to stop", "sandfleet-init: exit status 137")
	run(t, "e2fsck", "-fn", root)
	if note := run(t, "debugfs", "-R", "cat /usr/bin/note", root); note != "written\n" {
		t.Errorf("after the halt the disk holds %q, want what the guest wrote", note)
	}
}

func TestMissingEntrypointIsExplained(t *testing.T) {
	lab.Require(t)
	t.Parallel()
	root := build(t, files{"data": "no program"}, v1.Config{Cmd: []string{"server"}})
	assertLines(t, boot(t, "ro", root+readOnly), "sandfleet-init: server: command not found")
}

func makeDisk(t *testing.T, content files) string {
	t.Helper()
	dir, disk := t.TempDir(), filepath.Join(t.TempDir(), "disk.ext4")
	for name, text := range content {
		must(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755))
		must(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644))
	}
	run(t, "mke2fs", "-q", "-t", "ext4", "-d", dir, disk, "16M")
	return disk
}
