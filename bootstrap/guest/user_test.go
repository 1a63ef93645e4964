//go:build linux

package guest

import (
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

func TestLookUp(t *testing.T) {
	known := accounts{
		users:  parseTable("root:x:0:0::/root:/bin/sh\nbroken\napp:x:100:101::/srv:/bin/sh\r\nodd:x:none:0::/:/bin/sh", 6),
		groups: parseTable("app:x:101:\nvideo:x:27:apple,app\nstaff:x:50:apple\n", 4),
	}
	for name, want := range map[string]string{
		"":           "{0 0 [] /root false}",
		"app":        "{100 101 [27] /srv false}",
		"100":        "{100 101 [27] /srv false}",
		"app:staff":  "{100 50 [] /srv false}",
		"4000":       "{4000 0 []  false}",
		"4000:7":     "{4000 7 []  false}",
		"nobody":     `no user "nobody"`,
		"odd":        `no user "odd"`,
		"4294967295": `no user "4294967295"`,
		"app:wheel":  `no group "wheel"`,
	} {
		if got := fmt.Sprint(known.lookUp(name)); !strings.Contains(got, want) {
			t.Errorf("%q gives %s, want %s", name, got, want)
		}
	}
}

func FuzzLookUp(f *testing.F) {
	f.Add("app:x:100:101::/srv:/bin/sh\n:::::", "video:x:27:app\n", "app:video")
	f.Fuzz(func(t *testing.T, passwd, group, name string) {
		u, err := accounts{parseTable(passwd, 6), parseTable(group, 4)}.lookUp(name)
		// The kernel takes this number as "stay root".
		if err == nil && slices.Contains(append(u.groups, u.uid, u.gid), 1<<32-1) {
			t.Errorf("%q gives %v", name, u)
		}
	})
}

func TestMergeEnv(t *testing.T) {
	got := mergeEnv([]string{"A=1", "AB=2"}, nil, []string{"C=x=y", "A="})
	if want := []string{"A=", "AB=2", "C=x=y"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestImageConfigReadsWhatTheBuilderWrites(t *testing.T) {
	written, err := json.Marshal(spec.ImageConfig{Entrypoint: []string{"e"}, Cmd: []string{"c"}, Env: []string{"A=1"}, User: "u", WorkingDir: "/w"})
	if err != nil {
		t.Fatal(err)
	}
	var got imageConfig
	want := imageConfig{Entrypoint: []string{"e"}, Cmd: []string{"c"}, Env: []string{"A=1"}, User: "u", WorkingDir: "/w"}
	if err := json.Unmarshal(written, &got); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestOnlyWholeWordsAreTakenForADenial(t *testing.T) {
	for output, want := range map[string]bool{
		"npm ERR! code EACCES\n": true, "E: Unable to acquire the lock, are you root?": true, "open('x'): Permission denied.": true,
		"\x1b[1;31mEACCES\x1b[0m": true, "FAIL filePermissions": false, "the tree has root 7": false,
	} {
		if got := (&denialWatcher{tail: []byte(output)}).seen(); got != want {
			t.Errorf("%q: got %v", output, got)
		}
	}
}
