//go:build linux

package gvisor_test

import (
	"strings"
	"testing"

	"github.com/sandfleet/terraform-provider-sandfleet/test/harness"
	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
)

// remount is a shell function that gives a directory mount options of its own.
const remount = `set -e
remount() { mountpoint -q $1 || mount --rbind $1 $1; mount -o remount,bind,$2 $1; }
`

// A sandbox runs a program from its image, one that it wrote, and reads a mount.
const runPrograms = `sandfleet run test -- sh -c 'cp /bin/busybox /tmp/echo && /tmp/echo ran && cat /data/file'`

func assertPrints(t *testing.T, result lab.Result, want string) {
	t.Helper()
	if got := strings.Join(strings.Fields(result.Stdout), " "); result.Code != 0 || got != want {
		t.Errorf("want %q, got %s", want, result)
	}
}

func TestHardenedHost(t *testing.T) {
	t.Parallel()
	host := lab.NewHost(t, lab.Groups("agents"),
		lab.File("/etc/sudoers.d/site", "Defaults secure_path = /sbin:/bin:/usr/sbin:/usr/bin\nDefaults umask = 0077, umask_override\n", 0o440),
		lab.File("/var/lib/data/file", "mounted", 0o644))
	host.Run(t, remount+`
		for dir in /var/lib /tmp /run /dev/shm; do remount $dir noexec,nosuid,nodev; done
		mount -o remount,hidepid=2 /proc
		chmod 750 /opt
		mkdir /var/lib/sandfleet /var/lib/disk /var/lib/disk/lost+found
		mount --bind /var/lib/disk /var/lib/sandfleet`)
	host.MarkFresh(t)
	fleet := func(pool ...string) string {
		return harness.Provider(t) + harness.Pool([]*lab.Host{host}, pool...) + harness.GVisor(t) + harness.Image(t) + harness.Policy() +
			harness.Profile(harness.WithPolicy, `mounts = [{ source = "/var/lib/data", target = "/data" }]`)
	}
	tf := harness.New(t, fleet())
	tf.Apply(t)
	assertPrints(t, host.SSH(t, lab.Login, "sudo "+runPrograms), "ran mounted")
	assertPrints(t, host.Exec(t, `sandfleet create test --name held >/dev/null; grep -c -e /sandboxes/ -e /images/ -e /sandfleet/gvisor /proc/1/mountinfo; sandfleet kill held >/dev/null`), "0")

	tf.Write(t, fleet(`access = { group = "agents" }`))
	tf.ApplyFails(t, `the group "agents" cannot run sandfleet, because it may not enter /opt`, "chmod o+x /opt")
	host.Run(t, "chgrp agents /opt")
	tf.Apply(t)
	assertPrints(t, host.SSH(t, lab.Login, runPrograms), "ran mounted")
	host.Run(t, "chgrp root /opt")

	tf.Destroy(t)
	host.AssertClean(t)
}

// Image-based systems have a read-only /usr, and /opt as a link into /var.
func TestHostOfLinks(t *testing.T) {
	t.Parallel()
	host := lab.NewHost(t, lab.File("/var/lib/data/file", "mounted", 0o644), lab.File("/var/lib/disk/backups/file", "the owner's", 0o644))
	host.Run(t, remount+`
		rmdir /opt; mkdir /var/opt/real /var/opt/programs; ln -s var/opt/real /opt
		ln -s /var/opt/programs /opt/sandfleet; ln -s disk /var/lib/sandfleet
		remount /usr ro`)
	host.MarkFresh(t)
	tf := harness.New(t, harness.Provider(t), harness.Pool([]*lab.Host{host}), harness.GVisor(t), harness.Image(t),
		harness.Profile(`mounts = [{ source = "/var/lib/data", target = "/data" }]`))

	tf.ApplyFails(t, "/usr/local/bin is read-only", "ln -s /opt/sandfleet/bin/sandfleet /usr/local/bin/sandfleet")
	host.AssertClean(t)
	host.Run(t, remount+"remount /usr rw; ln -s /opt/sandfleet/bin/sandfleet /usr/local/bin/sandfleet; remount /usr ro")
	host.MarkFresh(t)

	host.Run(t, "mount -o remount,size=12M /run")
	tf.ApplyFails(t, "systemd loads no new service with less than 16", "remount,size=128M /run")
	host.Run(t, "mount -o remount,size=128M /run")

	// The setting belongs to the whole machine, so the host gets a file in its place.
	const setting = "/proc/sys/user/max_user_namespaces"
	host.Run(t, "echo 0 >/run/zero; mount --bind /run/zero "+setting)
	tf.ApplyFails(t, "user namespaces are turned off", "/etc/sysctl.d")
	host.Run(t, "umount "+setting+"; rm /run/zero")

	tf.Apply(t)
	tf.AssertEmptyPlan(t)
	assertPrints(t, host.Exec(t, runPrograms), "ran mounted")
	tf.Destroy(t)
	host.AssertClean(t)
}
