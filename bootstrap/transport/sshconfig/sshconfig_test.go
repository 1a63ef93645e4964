package sshconfig

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	_ "github.com/sandfleet/terraform-provider-sandfleet/test/seeded"
)

const sample = `
# A comment, and options that mean nothing to us.
SendEnv LANG LC_*
Include DIR/conf.d/*.conf DIR/missing
Host web? !web9
  HostName %h.Example.com
  User=deploy
  Port = 2201 # trailing
  IdentityFile "/keys/with space"
Host web1
  User late
  IdentityFile /keys/second
  IdentitiesOnly yes
Host jumped
  ProxyJump ops@jump.example.com:2222
  ProxyCommand ignored
Host piped
	ProxyCommand nc -X 5 "a b" host
	ProxyJump ignored
Host direct
  ProxyJump none
Host scoped
  Include DIR/scoped
  HostKeyAlias Shared
Match host *.example.com !user root
  CertificateFile /keys/cert
Match originalhost probe exec "test %n = probe"
  Port 2300
Match exec false
  Port 1
Match !exec "true"
  Port 2
Match final host last.example.com
  HostKeyAlias finally
Host last
  HostName last.example.com
Host direct web2
  ProxyJump everyone.example.com
Match all
  User fallback
  IdentityFile /keys/all
  UserKnownHostsFile /known/a /known/b
  GlobalKnownHostsFile /known/c
`

func load(t *testing.T, text string) (*Config, string) {
	t.Helper()
	dir := t.TempDir()
	for name, text := range map[string]string{
		"config":           strings.ReplaceAll(text, "DIR", dir),
		"conf.d/a.conf":    "Host included\r\n  Port 2400\r\n",
		"conf.d/.old.conf": "Port 3\n",
		"scoped":           "Port 2500\nHost other\n  Port 4\n",
	} {
		path := filepath.Join(dir, name)
		if err := cmp.Or(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o600)); err != nil {
			t.Fatal(err)
		}
	}
	path := filepath.Join(dir, "config")
	config, err := Load(Local{User: "me", Home: "/home/me"}, path)
	if err != nil {
		t.Fatal(err)
	}
	return config, path
}

func TestResolveAgreesWithOpenSSH(t *testing.T) {
	if _, err := exec.LookPath("ssh"); err != nil && os.Getenv("CI") == "" {
		t.Skip("OpenSSH's client is not installed")
	}
	config, path := load(t, sample)
	for _, destination := range strings.Fields("web1 root@web1 web2 web9 WEB1 jumped piped direct included scoped other probe last 2001:db8::1 2001:DB8:0:0::1") {
		output, err := exec.Command("ssh", "-G", "-F", path, destination).Output()
		if err != nil {
			t.Fatalf("ssh -G %s: %v", destination, err)
		}
		want := map[string][]string{}
		for line := range strings.Lines(string(output)) {
			keyword, value, _ := strings.Cut(strings.TrimSpace(line), " ")
			want[keyword] = append(want[keyword], value)
		}
		want["known"] = slices.Concat(want["userknownhostsfile"], want["globalknownhostsfile"])

		user, name, found := strings.Cut(destination, "@")
		if !found {
			user, name = "", destination
		}
		host, err := config.Resolve(t.Context(), name, user, 0)
		if err != nil {
			t.Fatal(err)
		}
		for keyword, got := range map[string]string{
			"hostname":        host.HostName,
			"port":            fmt.Sprint(host.Port),
			"user":            host.User,
			"hostkeyalias":    host.HostKeyAlias,
			"proxyjump":       host.ProxyJump,
			"proxycommand":    host.ProxyCommand,
			"identitiesonly":  map[bool]string{true: "yes", false: "no"}[host.IdentitiesOnly],
			"identityfile":    strings.Join(host.IdentityFiles, " "),
			"certificatefile": strings.Join(host.CertificateFiles, " "),
			"known":           strings.Join(host.KnownHostsFiles, " "),
		} {
			if want := strings.Join(want[keyword], " "); got != want {
				t.Errorf("%s: %s is %q, but OpenSSH says %q", destination, keyword, got, want)
			}
		}
	}
}

func TestTokensAreExpanded(t *testing.T) {
	t.Setenv("AGENT", "/run/agent")
	config, _ := load(t, "HostName real\nProxyCommand nc %h %p %r %n %u 100%%\nIdentityFile ~/%h.key\nIdentityAgent ${AGENT}/%u\n")
	host, err := config.Resolve(t.Context(), "alias", "ops", 2222)
	got := []string{host.ProxyCommand, host.IdentityFiles[0], host.IdentityAgent}
	want := []string{"nc real 2222 ops alias me 100%", "/home/me/real.key", "/run/agent/me"}
	if err != nil || !slices.Equal(got, want) {
		t.Errorf("got %q, %v; want %q", got, err, want)
	}
}

func TestUnusableHomeIsPassedOver(t *testing.T) {
	if _, err := Load(Local{Home: os.DevNull}, ""); err != nil {
		t.Error(err)
	}
}

func TestIncludeLoopIsAnError(t *testing.T) {
	path := filepath.Join(t.TempDir(), "config")
	if err := os.WriteFile(path, []byte("Include "+path), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := Load(Local{}, path); err == nil {
		t.Error("a file that includes itself was accepted")
	}
}

func TestWildcardAgreesWithRegexp(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		pattern := rapid.StringMatching(`[ab*?]{0,6}`).Draw(t, "pattern")
		name := rapid.StringMatching(`[ab]{0,6}`).Draw(t, "name")
		want := regexp.MustCompile("^" + strings.NewReplacer("*", ".*", "?", ".").Replace(pattern) + "$").MatchString(name)
		if got := wildcard(pattern, name); got != want {
			t.Fatalf("got %v, want %v", got, want)
		}
	})
}
