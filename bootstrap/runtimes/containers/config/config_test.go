package config

import (
	"errors"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/pelletier/go-toml/v2"
)

var (
	ours    = Entry{Name: "runsc", Program: "/ours/runsc", Options: "/ours/runsc.toml"}
	sibling = Entry{Name: "next", Program: "/sibling/runsc", Options: "/sibling/runsc.toml"}
)

const (
	runcV2 = `
# Managed by sandfleet.
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
  runtime_type = "io.containerd.runc.v2"
`
	runscV2 = `
# Managed by sandfleet.
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runsc]
  runtime_type = "/ours/runsc"
  runtime_path = "/ours/runsc"
  options = { TypeUrl = "io.containerd.runsc.v1.options", ConfigPath = "/ours/runsc.toml" }
`
	kubeadm = `version = 2 # ours
motd = """
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runsc]
"""
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc.options]
  # The kubelet needs this.
  SystemdCgroup = true
`
)

var runscV3 = strings.NewReplacer("grpc.v1.cri", "cri.v1.runtime", `type = "/ours/runsc"`, `type = "io.containerd.runsc.v1"`).Replace(runscV2)

var merges = map[string]struct {
	format        Format
	before, after string
}{
	"docker, empty": {Docker{}, "{}\n", "{\n  \"runtimes\": {\n    \"runsc\": { \"path\": \"/ours/runsc\" }\n  }\n}\n"},
	"docker, other settings": {
		Docker{},
		"{\n  \"z\": 12345678901234567890,\n  \"a\": \"<&>\"\n}",
		"{\n  \"z\": 12345678901234567890,\n  \"a\": \"<&>\",\n  \"runtimes\": {\n    \"runsc\": { \"path\": \"/ours/runsc\" }\n  }\n}",
	},
	"docker, other runtimes": {
		Docker{},
		"{\r\n\t\"runtimes\": {\r\n\t\t\"kata\": {\"path\": \"k\"}\r\n\t}, \"debug\": true}",
		"{\r\n\t\"runtimes\": {\r\n\t\t\"kata\": {\"path\": \"k\"},\r\n\t\t\"runsc\": { \"path\": \"/ours/runsc\" }\r\n\t}, \"debug\": true}",
	},
	"containerd 2, built-in runc": {Containerd{}, "version = 2\n", "version = 2\n" + runcV2 + runscV2},
	"containerd 2, own runc":      {Containerd{}, kubeadm, kubeadm + runscV2},
	"containerd 3":                {Containerd{}, "version = 3\r\n# end\r\n", "version = 3\r\n# end\r\n" + runscV3},
	"containerd 4, no newline":    {Containerd{}, "version = 4", "version = 4" + runscV3},
	"podman":                      {Podman{}, "", "# Managed by sandfleet.\n[engine.runtimes]\n\"runsc\" = [\"/ours/runsc\"]\n"},
}

func add(t *testing.T, format Format, text string, entry Entry) string {
	t.Helper()
	data, err := format.Add([]byte(text), entry)
	if err != nil {
		t.Fatalf("Add: %v", err)
	}
	return string(data)
}

func remove(t *testing.T, format Format, text string, entry Entry) string {
	t.Helper()
	data, err := format.Remove([]byte(text), entry.Program)
	if err != nil {
		t.Fatalf("Remove: %v", err)
	}
	return string(data)
}

func same(t *testing.T, what, want, got string) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func TestMergeKeepsEveryOtherByte(t *testing.T) {
	for name, m := range merges {
		t.Run(name, func(t *testing.T) {
			same(t, "added", m.after, add(t, m.format, m.before, ours))
			same(t, "added twice", m.after, add(t, m.format, m.after, ours))
			same(t, "removed", m.before, remove(t, m.format, m.after, ours))
			same(t, "removed twice", m.before, remove(t, m.format, m.before, ours))

			renamed := ours
			renamed.Name = "gvisor"
			same(t, "renamed", add(t, m.format, m.before, renamed), add(t, m.format, m.after, renamed))
		})
	}
}

func TestFilesAsWindowsSavesThem(t *testing.T) {
	converted := strings.NewReplacer("\n", "\r\n").Replace
	for _, before := range []string{"version = 3\n", "version = 3"} {
		same(t, "removed", converted(before), remove(t, Containerd{}, converted(before+runscV3), ours))
	}
	if _, err := (Docker{}).Add([]byte("\ufeff{}"), ours); err == nil || !strings.Contains(err.Error(), "byte order mark") {
		t.Errorf("got %v", err)
	}
}

func TestMissingFileEndsBlank(t *testing.T) {
	for _, format := range []Format{Docker{}, Containerd{}, Podman{}} {
		added := add(t, format, "", ours)
		if left := remove(t, format, added, ours); format.Blank([]byte(added)) || !format.Blank([]byte(left)) {
			t.Errorf("%T: added %q, left %q", format, added, left)
		}
	}
}

func TestSideBySide(t *testing.T) {
	for format, before := range map[Format]string{Docker{}: "{}\n", Containerd{}: "version = 2\n"} {
		both := add(t, format, add(t, format, before, ours), sibling)
		left := remove(t, format, both, ours)
		same(t, "first removed", add(t, format, before, sibling), left)
		same(t, "both removed", before, remove(t, format, left, sibling))
	}
}

func TestLaterEditsSurvive(t *testing.T) {
	const later = "\n# Why we log.\n[debug]\n  level = \"info\"\n"
	same(t, "removed", kubeadm+later, remove(t, Containerd{}, kubeadm+runscV2+later, ours))
}

func TestRewrittenFile(t *testing.T) {
	root, err := parseTable([]byte(kubeadm + runscV2))
	if err != nil {
		t.Fatal(err)
	}
	rewritten, err := toml.Marshal(root)
	if err != nil {
		t.Fatal(err)
	}
	same(t, "added", string(rewritten), add(t, Containerd{}, string(rewritten), ours))
	if left := remove(t, Containerd{}, string(rewritten), ours); strings.Contains(left, "/ours") || !strings.Contains(left, "SystemdCgroup") {
		t.Errorf("left:\n%s", left)
	}
}

func TestEditedEntryIsRestored(t *testing.T) {
	same(t, "docker", `{"runtimes": {"runsc": { "path": "/ours/runsc" }}}`,
		add(t, Docker{}, `{"runtimes": {"runsc": {"path": "/ours/runsc", "runtimeArgs": ["--debug"]}}}`, ours))
	same(t, "containerd", kubeadm+runscV2, add(t, Containerd{}, kubeadm+strings.Replace(runscV2, "runsc.toml", "other.toml", 1), ours))
}

func TestRefusals(t *testing.T) {
	for _, c := range []struct {
		format     Format
		text, want string
	}{
		{Docker{}, `{"debug": true,}`, "not valid JSON"},
		{Docker{}, `[]`, "not a JSON object"},
		{Docker{}, `{"runtimes": []}`, "runtimes: not a JSON object"},
		{Docker{}, `{"runtimes": {}, "runtimes": {}}`, "appears twice"},
		{Docker{}, `{"runtimes": {"runsc": {"path": "/usr/bin/runsc"}}}`, "another runtime has that name"},
		{Containerd{}, "version = 2\n[plugins\n", "not valid TOML: line 2"},
		{Containerd{}, `disabled_plugins = ["cri"]`, "version 1"},
		{Containerd{}, "version = 5", "version 5"},
		{Containerd{}, "version = 2\ndisabled_plugins = [\"io.containerd.grpc.v1.cri\"]", "turns CRI off"},
		{Containerd{}, "version = 3\nplugins = { x = 1 }", "inline table"},
		{Containerd{}, "version = 3" + strings.ReplaceAll(runscV3, "/ours", "/theirs"), "another runtime has that name"},
		{Podman{}, "[engine]\n", "not written by sandfleet"},
	} {
		if _, err := c.format.Add([]byte(c.text), ours); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%T.Add(%q) = %v, want %q", c.format, c.text, err, c.want)
		}
	}
	if err := (Podman{}).Check([]byte("[engine.runtimes]\nrunsc = ['/usr/bin/runsc']"), "runsc"); !errors.Is(err, ErrTaken) {
		t.Errorf("Podman.Check = %v, want ErrTaken", err)
	}
}

func TestDefaultRuntimeStays(t *testing.T) {
	for format, text := range map[Format]string{
		Docker{}:     `{"default-runtime": "runsc", "runtimes": {"runsc": {"path": "/ours/runsc"}}}`,
		Containerd{}: "version = 3\nplugins.'io.containerd.cri.v1.runtime'.containerd.default_runtime_name = 'runsc'\n" + runscV3,
	} {
		same(t, "added", text, add(t, format, text, ours))
		if _, err := format.Remove([]byte(text), ours.Program); !errors.Is(err, ErrDefault) {
			t.Errorf("%T.Remove = %v, want ErrDefault", format, err)
		}
	}
}

// FuzzMerge checks that whatever Add accepts still parses, holds the entry,
// and loses it again.
func FuzzMerge(f *testing.F) {
	for _, m := range merges {
		f.Add(m.before)
		f.Add(m.after)
	}
	f.Fuzz(func(t *testing.T, text string) {
		for _, format := range []Format{Docker{}, Containerd{}} {
			added, err := format.Add([]byte(text), sibling)
			if err != nil || strings.Contains(text, "sibling") || strings.Contains(text, "default") {
				continue
			}
			same(t, "added twice", string(added), add(t, format, string(added), sibling))
			left := remove(t, format, string(added), sibling)
			if _, err := format.Add([]byte(left), sibling); err != nil || strings.Contains(left, "sibling") {
				t.Errorf("left %q: %v", left, err)
			}
		}
	})
}
