//go:build linux

// Package likedocker_test runs the same commands in the same images under plain
// Docker and in sandboxes.
package likedocker_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/sandfleet/terraform-provider-sandfleet/test/harness"
	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
)

func TestMain(m *testing.M) { harness.Main(m, lab.Engines, lab.Clients) }

// A check is a script that succeeds under Docker, and what may keep it from
// succeeding for the unprivileged user that stands in for an image's root.
type check struct {
	script string
	needs  need
}

type need int

const (
	nothing  need = iota
	smallDir      // a working directory that is small enough to be given to the stand-in
	root
)

var asRoot = []check{
	{`pwd; echo "$GREETING"; umask; test ! -e /bin/vi`, nothing},
	{`git log --format=%s`, nothing},
	{`tool`, nothing},
	{`touch new && mkdir -p build/out && rm new`, nothing},
	{`mktemp /var/tmp/XXXXXX >/dev/null && touch /dev/shm/file "$HOME/file" && mkfifo /tmp/fifo`, nothing},
	{`echo logged >>/var/log/access.log; echo warned >/dev/stderr; cat /dev/stdin`, nothing},
	{`whoami >/dev/null && hostname -i >/dev/null && test "$(ulimit -n)" -ge 1024`, nothing},
	{`echo served >/tmp/index.html && httpd -h /tmp && wget -qO- http://localhost/`, nothing},
	{`df / >/dev/null && free >/dev/null && ps >/dev/null`, nothing},
	{`touch /data/file && ls /data`, nothing},
	// With hard links this fails under gVisor, as the troubleshooting guide says.
	{`git clone -q --no-hardlinks /app /tmp/clone && git -C /tmp/clone log --format=%s`, smallDir},
	{`cat .env`, smallDir},
	{`echo two >>modules/file && git commit -qm second modules && git log --format=%s`, smallDir},
	{`mv modules old && rm -r old && ls -d .git`, smallDir},
	{`cp /bin/busybox /usr/local/bin/installed`, root},
	{`touch /tmp/file && chown app:media /tmp/file && stat -c %U:%G /tmp/file`, root},
	{`echo another:x:1001:0::/:/bin/sh >>/etc/passwd; id -u another`, root},
	{`/usr/bin/setpriv --reuid app --regid app --init-groups sh -ec 'id -un; cd /home/app; touch file /tmp/theirs /dev/shm/theirs; echo quiet >/dev/null; ! cat /app/.env 2>/dev/null'`, root},
	{`/usr/bin/setpriv --reuid app sh -c 'echo served >/tmp/page && httpd -p 81 -h /tmp' && wget -qO- http://localhost:81/page`, root},
	{`chroot / true`, root},
	{`touch /usr/local/bin/said-on-stdout 2>&1`, root},
	{`test -e ~/.local/lib/tool.py || { echo "No module named 'tool'"; exit 1; }`, root},
}

var asUser = []check{
	{`id -un; id -Gn | tr ' ' '\n' | sort -u; pwd; echo "$HOME"; touch file`, nothing},
	{`echo logged >>/var/log/access.log; ! touch /app/file 2>/dev/null; ! cat /app/.env 2>/dev/null`, nothing},
}

var withHome = []check{{`echo "$HOME"; cat ~/.settings; touch ~/file; stat -c %u:%g ~`, nothing}}

func TestImagesWorkAsUnderDocker(t *testing.T) {
	base, err := os.ReadFile(lab.SaveImage(t, lab.Busybox(t)))
	build, buildErr := os.ReadFile("testdata/build.sh")
	if err != nil || buildErr != nil {
		t.Fatal(err, buildErr)
	}
	host := lab.NewHost(t, lab.Engines, lab.Clients, lab.File("/root/base.tar", string(base), 0o600))
	host.Run(t, string(build))

	profiles := []struct {
		name, image, user string
		has               need
		checks            []check
	}{
		{"root", "small", `user = "root"`, root, asRoot},
		{"small", "small", "", smallDir, asRoot},
		{"large", "large", "", nothing, asRoot},
		{"user", "user", "", nothing, asUser},
		{"home", "home", "", nothing, withHome},
	}
	parts := []string{harness.Provider(t), harness.Pool([]*lab.Host{host}, "reserve = { cpus = 0 }"), harness.GVisor(t)}
	for _, p := range profiles {
		if p.name == p.image {
			parts = append(parts, strings.ReplaceAll(harness.ImageFrom(host.Path("/root/"+p.image+".tar")), `"test"`, `"`+p.image+`"`))
		}
		parts = append(parts, strings.NewReplacer(`"test"`, `"`+p.name+`"`, "image.test", "image."+p.image).Replace(harness.Profile(p.user)))
	}
	harness.New(t, parts...).Apply(t)

	for _, p := range profiles {
		t.Run(p.name, func(t *testing.T) {
			// The scripts leave nothing that another minds, so they share a container and a sandbox.
			host.Run(t, fmt.Sprintf("docker run -d --name %[1]s --network none --add-host %[1]s:127.0.1.1 --hostname %[1]s example.com/%s sleep 3600 && sandfleet create %[1]s --name %[1]s", p.name, p.image))
			defer host.Run(t, "docker rm -f "+p.name+" && sandfleet kill "+p.name)
			for _, c := range p.checks {
				want := lab.Capture(t, host.Command("docker", "exec", p.name, "sh", "-ec", c.script))
				got := lab.Capture(t, host.Command("sandfleet", "exec", p.name, "--", "sh", "-ec", c.script))
				switch {
				case want.Code != 0:
					t.Errorf("%s fails under Docker: %s", c.script, want)
				case got == want:
				case c.needs <= p.has:
					t.Errorf("%s\nin a sandbox: %s\nunder Docker: %s", c.script, got, want)
				case got.Code == 0 || !strings.Contains(got.Stderr, `user = "root"`):
					t.Errorf("%s needs root, and the error does not say so: %s", c.script, got)
				}
			}
		})
	}
}
