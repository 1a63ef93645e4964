package config

import (
	"errors"
	"strings"
	"testing"
)

const ownersTemplate = "{{ template \"base\" . }}\r\n{{- if .NodeConfig.SELinux }}\r\n[debug]\r\n  level = \"warn\"\r\n{{- end }}"

func TestTemplatesKeepTheirOwnersBytes(t *testing.T) {
	for version, table := range map[int64]string{2: runscV2, 3: runscV3} {
		format := Template{Version: version}
		for _, before := range []string{"", ownersTemplate, ownersTemplate + "\n", add(t, format, ownersTemplate, sibling)} {
			after, kept := add(t, format, before, ours), before
			if before == "" {
				kept = newTemplate
			}
			if after != kept+table || add(t, format, after, ours) != after {
				t.Errorf("%q became %q", before, after)
			}
			if got, err := format.Remove([]byte(after), ours.Program); err != nil || string(got) != kept || format.Blank(got) != (before == "") {
				t.Errorf("%q came back as %q, %v", before, got, err)
			}
		}
	}
}

func TestTemplatesSurviveTheirOwnersEdits(t *testing.T) {
	format := Template{Version: 3}
	for edited, want := range map[string]string{
		"a = 1" + runscV3 + "  pod_annotations = []\n[debug]\n":     "a = 1\n[debug]\n",
		strings.ReplaceAll(newTemplate+runscV3, "\n", "\r\n"):       strings.ReplaceAll(newTemplate, "\n", "\r\n"),
		newTemplate + strings.TrimSuffix(runscV3, "\n"):             newTemplate,
		newTemplate + runscV3 + "\n# Mine.\n[debug]\n  level = 1\n": newTemplate + "\n# Mine.\n[debug]\n  level = 1\n",
	} {
		if got, err := format.Remove([]byte(edited), ours.Program); err != nil || string(got) != want {
			t.Errorf("%q became %q, %v", edited, got, err)
		}
	}
	if _, err := format.Remove([]byte(strings.Replace(runscV3, notice, "", 1)), ours.Program); err == nil {
		t.Error("a table that was not recognised was reported as gone")
	}
}

func TestTemplatesRefuseClashes(t *testing.T) {
	const theirs = "[plugins.'io.containerd.cri.v1.runtime'.containerd.runtimes.'runsc']\n  runtime_type = \"theirs\"\n"
	if _, err := (Template{3, []byte("version = 3\n" + theirs)}).Add(nil, ours); !errors.Is(err, ErrTaken) {
		t.Errorf("a name in the rendered file: %v", err)
	}
	if _, err := (Template{Version: 3}).Add([]byte(newTemplate+theirs), ours); !errors.Is(err, ErrTaken) {
		t.Errorf("a name in the template: %v", err)
	}
	rendered := "version = 3\n[plugins.'io.containerd.cri.v1.runtime'.containerd]\ndefault_runtime_name = 'runsc'\n" + runscV3
	if _, err := (Template{3, []byte(rendered)}).Remove([]byte(newTemplate+runscV3), ours.Program); !errors.Is(err, ErrDefault) {
		t.Errorf("the default runtime: %v", err)
	}
}
