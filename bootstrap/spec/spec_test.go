package spec

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"unicode"

	"pgregory.net/rapid"

	_ "github.com/sandfleet/terraform-provider-sandfleet/test/seeded"
)

func TestParseDigestTakesWhatPeoplePaste(t *testing.T) {
	sum := strings.Repeat("ab12", 16)
	for _, text := range []string{"sha256:" + sum, sum, " SHA256:" + strings.ToUpper(sum) + "\r\n", sum + "  runsc\n", "sha256: " + sum + " *runsc",
		byteOrderMark + sum, sum + " *C:/runsc"} {
		if got, err := ParseDigest(text); err != nil || got != Digest("sha256:"+sum) {
			t.Errorf("%q: got %q, %v", text, got, err)
		}
	}
	for _, text := range []string{"", "sha256:", "sha512:" + sum, "md5:" + sum[:32], sum[1:], "sha256:../" + sum[3:]} {
		if got, err := ParseDigest(text); err == nil {
			t.Errorf("%q was read as %q", text, got)
		}
	}
}

// A changed hash would redo every resource of every user after an upgrade.
func TestHashesAreStable(t *testing.T) {
	for want, value := range map[string]any{
		"1ddd1a51ea157d1cb23bb2b7ab357f9f": Pool{Host: "a", Reserve: Shape{MemoryMiB: 512}},
		"834bb96c8ee0606a5f771d8374431a4f": Profile{Runtime: Ref{KindGVisor, "default", "1"}, Image: Ref{KindImage, "python", "2"}, Limits: DefaultLimits()},
	} {
		if got := Hash(value); got != want {
			t.Errorf("%T: got %s, want %s", value, got, want)
		}
	}
}

func TestFitsIsWhatAdmissionWouldAdmit(t *testing.T) {
	shape := func(t *rapid.T, least, most int64) Shape {
		n := rapid.Int64Range(least, most)
		return Shape{n.Draw(t, "cpus"), n.Draw(t, "memory"), n.Draw(t, "disk")}
	}
	rapid.Check(t, func(t *rapid.T) {
		c, one := Capacity{Total: shape(t, 0, 500), Used: shape(t, 0, 200)}, shape(t, 1, 50)
		promised, admitted := c.Fits(one), int64(0)
		for ; c.Used.Plus(one).Minus(c.Total) == (Shape{}); admitted++ {
			c.Used = c.Used.Plus(one)
		}
		if promised != admitted {
			t.Fatalf("promised %d, admitted %d", promised, admitted)
		}
	})
}

func TestFailuresNest(t *testing.T) {
	inner := Fail("verify", errors.New("mismatch"), "Check it.").With(Denied)
	outer := Fail("download", fmt.Errorf("layer 2: %w", inner), "Try again.")
	if got := outer.Error(); got != "download: layer 2: verify: mismatch. Check it." || outer.Code != Denied {
		t.Errorf("got %q with code %q", got, outer.Code)
	}
}

func FuzzReadEvents(f *testing.F) {
	f.Add(`{"progress":"a\u001b[2Jb"}` + "\n" + `{"done":true,"result":{"format":1}}`)
	f.Add(`{"done":true,"failure":{"cause":"\u001b]0;title\u0007\u009b1m\u202e"}}`)
	f.Add(`{"progress":"never ends"}`)
	f.Fuzz(func(t *testing.T, answer string) {
		check := func(text string) {
			if strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) }) {
				t.Errorf("%q would reach a terminal", text)
			}
		}
		if err := ReadEvents(strings.NewReader(answer), new(Report), check); err != nil {
			check(err.Error())
		}
	})
}

type endless string

func (e endless) Read(p []byte) (int, error) { return copy(p, e), nil }

func TestAnswersAreBounded(t *testing.T) {
	for _, stream := range []endless{endless(strings.Repeat("x", 512)), endless(`{"progress":"` + strings.Repeat("x", 2000) + "\"}\n")} {
		if err := ReadEvents(stream, new(Report), func(string) {}); !errors.Is(err, ErrGarbage) {
			t.Errorf("got %v", err)
		}
	}
}
