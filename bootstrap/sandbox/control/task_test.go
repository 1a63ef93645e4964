//go:build linux

package control

import (
	"encoding/json"
	"reflect"
	"testing"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/guest/wire"
)

// The texts without a kind are what the first release writes and reads.
func TestTaskTravelsInTheFirstFormatOnlyIfNothingIsLost(t *testing.T) {
	for text, task := range map[string]Task{
		`{"keep":true}`:                           {Kind: TaskNone, Keep: true},
		`{"probe":true}`:                          {Kind: TaskProbe},
		`{"stat":"/a"}`:                           {Kind: TaskStat, Path: "/a"},
		`{"timeout":5,"copy_in":"/a"}`:            {Kind: TaskCopyIn, Path: "/a", Timeout: 5},
		`{"copy_out":"/a"}`:                       {Kind: TaskCopyOut, Path: "/a"},
		`{"command":{"args":["YQ=="],"dir":"d"}}`: {Kind: TaskRun, Command: &wire.Command{Args: wire.Strings{"a"}, Dir: "d"}},

		`{"kind":"none","env":["QT0x"]}`:           {Kind: TaskNone, Env: wire.Strings{"A=1"}},
		`{"kind":"run","command":{"user":"root"}}`: {Kind: TaskRun, Command: &wire.Command{User: "root"}},
		`{"kind":"stat","path":{"bytes":"/w=="}}`:  {Kind: TaskStat, Path: "\xff"},
		`{"kind":"usage"}`:                         {Kind: TaskUsage},
	} {
		var back Task
		if got, err := json.Marshal(task); err != nil || string(got) != text {
			t.Errorf("got %s, %v; want %s", got, err, text)
		}
		if err := json.Unmarshal([]byte(text), &back); err != nil || !reflect.DeepEqual(back, task) {
			t.Errorf("%s reads as %+v, %v", text, back, err)
		}
	}
}
