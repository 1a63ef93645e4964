//go:build linux

package guest_test

import (
	"bytes"

	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/hashicorp/yamux"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/guest"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/guest/wire"
)

func TestMain(m *testing.M) {
	if os.Args[0] == wire.InitPath {
		os.Exit(guest.Main(os.Args[1:]))
	}
	os.Exit(m.Run())
}

// box is the real init's server, in this process, and a client of it.
type box struct {
	*wire.Client
	t    *testing.T
	conn net.Conn
	dir  string
}

func newBox(t *testing.T) *box {
	t.Helper()
	t.Parallel()
	hostEnd, guestEnd := net.Pipe()
	b := &box{t: t, conn: hostEnd, dir: get(filepath.EvalSymlinks(t.TempDir()))(t)}
	served := make(chan error)
	go func() { served <- guest.ServeUnconfined(guestEnd, b.dir) }()
	t.Cleanup(func() { must(t, errors.Join(hostEnd.Close(), <-served)) })
	b.Client = get(wire.NewClient(hostEnd))(t)
	get(b.Setup(t.Context(), wire.Setup{Hostname: "first", Traits: &wire.Traits{}}))(t)
	return b
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func get[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		must(t, err)
		return value
	}
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%.2000s", what, diff)
	}
}

func refused(t *testing.T, what string, err error, want wire.ErrorCode) {
	t.Helper()
	if wire.CodeOf(err) != want {
		t.Errorf("%s: got %v (%s), want %s", what, err, wire.CodeOf(err), want)
	}
}

func shell(script string) wire.Command { return wire.Command{Args: wire.Strings{"sh", "-c", script}} }

// detach starts a command, and leaves nobody attached to it.
func (b *box) detach(command wire.Command) wire.Selector {
	b.t.Helper()
	output := get(b.Launch(b.t.Context(), command))(b.t)
	output.Close()
	return wire.Selector{ID: output.ID}
}

func (b *box) print(script string) string {
	b.t.Helper()
	var out strings.Builder
	get(b.Run(b.t.Context(), shell(script), wire.Stdio{Stdout: &out, Stderr: &out}))(b.t)
	return out.String()
}

// readAll returns both outputs as one text.
func readAll(t *testing.T, output *wire.Output) string {
	t.Helper()
	var text strings.Builder
	get(output.CopyTo(&text, &text))(t)
	return text.String()
}

func TestDetachedCommandOutlivesItsCaller(t *testing.T) {
	b, ctx := newBox(t), t.Context()
	command := shell(`echo "$$ $A"; cat >&2; exit 3`)
	command.KeepInput, command.Tag, command.Env = true, "job", wire.Strings{"A=\xff"}
	id := b.detach(command)
	running := get(b.Commands(ctx))(t)[0]
	command.Detached = true
	equal(t, "listed", running.Command, command)

	// The offset below counts on stdout being in the log before stderr.
	early := get(b.Attach(ctx, wire.Attach{Command: id, Follow: true}))(t)
	_, _, err := early.Next()
	must(t, err)
	early.Close()

	must(t, b.Input(ctx, wire.Selector{Tag: "job"}, strings.NewReader("one ")))
	must(t, b.Input(ctx, wire.Selector{PID: running.PID}, strings.NewReader("two")))
	must(t, b.CloseInput(ctx, id))
	equal(t, "exit", get(b.Wait(ctx, id))(t).Code, 3)

	var stdout, stderr strings.Builder
	exit := get(get(b.Attach(ctx, wire.Attach{Command: id}))(t).CopyTo(&stdout, &stderr))(t)
	equal(t, "kept", []any{stdout.String(), stderr.String(), exit.Code}, []any{fmt.Sprintf("%d \xff\n", running.PID), "one two", 3})
	equal(t, "from an offset", readAll(t, get(b.Attach(ctx, wire.Attach{Command: id, Offset: int64(stdout.Len() + 4)}))(t)), "two")
	equal(t, "listed exit", get(b.Commands(ctx))(t)[0].Exit.Code, 3)
	refused(t, "signal after the end", b.Signal(ctx, id, 15), wire.Ended)
	refused(t, "signal to nothing", b.Signal(ctx, wire.Selector{ID: 2}, 15), wire.NoSuchCommand)
}

func TestDetachedCommandEnds(t *testing.T) {
	b, ctx := newBox(t), t.Context()
	equal(t, "with its input closed", get(b.Wait(ctx, b.detach(shell("cat"))))(t).Code, 0)

	sleeper := b.detach(shell("exec sleep 1000"))
	refused(t, "input", b.Input(ctx, sleeper, strings.NewReader("x")), wire.InputClosed)
	now := get(b.Attach(ctx, wire.Attach{Command: sleeper}))(t)
	if readAll(t, now); now.Exit != nil {
		t.Errorf("a reader that does not follow got the exit %+v of a running command", now.Exit)
	}
	equal(t, "running", get(b.Usage(ctx))(t).Commands, 1)
	must(t, b.Signal(ctx, sleeper, int(syscall.SIGTERM)))
	equal(t, "by a signal", get(b.Wait(ctx, sleeper))(t).Signal, 15)

	late := shell("sleep 1000")
	late.Timeout = time.Millisecond
	equal(t, "by its timeout", get(b.Wait(ctx, b.detach(late)))(t).TimedOut, true)
}

func TestTerminal(t *testing.T) {
	b, ctx := newBox(t), t.Context()
	command := shell("read -r line; stty size")
	command.Terminal = &wire.Size{Rows: 1, Cols: 2}
	output := get(b.Launch(ctx, command))(t)
	must(t, b.Resize(ctx, wire.Selector{ID: output.ID}, wire.Size{Rows: 30, Cols: 100}))
	must(t, b.Input(ctx, wire.Selector{ID: output.ID}, strings.NewReader("go\n")))
	equal(t, "screen", readAll(t, output), "go\r\n30 100\r\n")
}

const manyLines = "seq 700000" // over four times wire.OutputKept

func TestFollowersLoseNothingAndOthersAreToldWhatWasDropped(t *testing.T) {
	b, ctx := newBox(t), t.Context()
	want := b.print(manyLines)
	command := shell("cat; " + manyLines)
	command.KeepInput = true
	fast := get(b.Launch(ctx, command))(t)
	id := wire.Selector{ID: fast.ID}
	stalled := get(b.Attach(ctx, wire.Attach{Command: id, Follow: true}))(t)
	quitter := get(b.Attach(ctx, wire.Attach{Command: id, Follow: true}))(t)
	must(t, b.CloseInput(ctx, id))

	var got bytes.Buffer
	for got.Len() < wire.OutputKept/2 {
		_, data, err := fast.Next()
		must(t, err)
		got.Write(data)
	}
	quitter.Close()
	rest := make(chan error)
	go func() {
		_, err := fast.CopyTo(&got, io.Discard)
		rest <- err
	}()
	if exit := get(b.Commands(ctx))(t)[0].Exit; exit != nil {
		t.Error("the command ended although a follower had read nothing")
	}
	equal(t, "the stalled follower got it all", readAll(t, stalled) == want, true)
	must(t, <-rest)
	equal(t, "the fast follower got it all", got.String() == want, true)

	late := get(b.Attach(ctx, wire.Attach{Command: id}))(t)
	equal(t, "dropped", late.Dropped, int64(len(want)-wire.OutputKept))
	equal(t, "the end is kept", readAll(t, late) == want[late.Dropped:], true)
}

func TestStalledFollowerDoesNotHideAnExit(t *testing.T) {
	b, ctx := newBox(t), t.Context()
	stalled := get(b.Launch(ctx, shell("exec yes")))(t)
	id := wire.Selector{ID: stalled.ID}
	for end := int64(0); end < wire.OutputKept/2; {
		now := get(b.Attach(ctx, wire.Attach{Command: id, Offset: wire.FromNow}))(t)
		now.Close()
		end = now.Offset
	}
	must(t, b.Signal(ctx, id, 9))
	equal(t, "exit", get(b.Wait(ctx, id))(t).Code, 137)
}

func TestOldOutputMakesRoomAndExitCodesStay(t *testing.T) {
	b, ctx := newBox(t), t.Context()
	for range 7 {
		get(b.Wait(ctx, b.detach(shell("head -c 1000000 /dev/zero; exit 5"))))(t)
	}
	first := get(b.Attach(ctx, wire.Attach{Command: wire.Selector{ID: 1}, Follow: true}))(t)
	equal(t, "the oldest", []any{readAll(t, first), first.Dropped, first.Exit.Code}, []any{"", int64(1000000), 5})
	equal(t, "the newest", len(readAll(t, get(b.Attach(ctx, wire.Attach{Command: wire.Selector{ID: 7}}))(t))), 1000000)
}

func TestSuspendAndResume(t *testing.T) {
	b, ctx := newBox(t), t.Context()
	command := shell("echo before; cat")
	command.KeepInput = true
	kept := b.detach(command)
	for _, hostname := range []string{"second", "third"} {
		// Data is in flight in both directions when the session ends.
		flood := get(b.Start(ctx, shell("cat"), wire.Stdio{Stdin: get(os.Open("/dev/zero"))(t), Stdout: io.Discard}))(t)
		must(t, b.Suspend(ctx))
		if _, err := flood.Wait(ctx); !errors.Is(err, wire.ErrGone) {
			t.Errorf("a command that is not detached gave %v", err)
		}
		b.Client = get(wire.NewClient(b.conn))(t)
		if _, err := b.Commands(ctx); err == nil {
			t.Error("a suspended guest took a call")
		}
		must(t, b.Resume(ctx, wire.Resume{Hostname: hostname}))
		equal(t, "hostname", b.print("echo $HOSTNAME"), hostname+"\n")
	}
	must(t, b.Input(ctx, kept, strings.NewReader("after")))
	must(t, b.CloseInput(ctx, kept))
	equal(t, "output", readAll(t, get(b.Attach(ctx, wire.Attach{Command: kept, Follow: true}))(t)), "before\nafter")
	for get(b.Usage(ctx))(t).Commands > 0 { // the floods were killed
		time.Sleep(time.Millisecond)
	}
}

func TestUsers(t *testing.T) {
	b := newBox(t)
	for user, want := range map[string]wire.ErrorCode{"no-such-user": wire.NoSuchUser, "54321": wire.OtherUser, fmt.Sprint(os.Getuid()): ""} {
		_, err := b.Run(t.Context(), wire.Command{Args: wire.Strings{"true"}, User: user}, wire.Stdio{})
		refused(t, "a command as "+user, err, want)
		_, err = b.Files(user).Stat(t.Context(), ".")
		refused(t, "a file call as "+user, err, want)
	}
}

func TestTrustKeepsTheRootsAndIsReplaced(t *testing.T) {
	b, ctx := newBox(t), t.Context()
	own := filepath.Join(b.dir, "own.pem")
	must(t, errors.Join(os.WriteFile(own, []byte("OWN"), 0o644), os.Chmod(own, 0o644)))
	must(t, b.SetEnv(ctx, []string{"PIP_CERT=" + own}))
	for _, certificate := range []string{"FIRST", "SECOND", ""} {
		must(t, b.Trust(ctx, []byte(certificate)))
		for _, variable := range []string{"SSL_CERT_FILE", "PIP_CERT", "NODE_EXTRA_CA_CERTS"} {
			if got := b.print("cat $" + variable); !strings.HasSuffix(got, "OWN\n"+certificate) {
				t.Errorf("%s ends in %q", variable, got[max(len(got)-40, 0):])
			}
		}
	}
}

func TestFreeMemoryKillsOnlyWhatIsLargeEnough(t *testing.T) {
	b, ctx := newBox(t), t.Context()
	output := get(b.Launch(ctx, shell("echo; exec sleep 1000")))(t)
	_, _, err := output.Next()
	must(t, err)
	equal(t, "killed a small process", get(b.FreeMemory(ctx, 1<<30))(t), false)
	for !get(b.FreeMemory(ctx, 1))(t) { // it has no memory in the middle of its exec
	}
	exit := get(b.Wait(ctx, wire.Selector{ID: output.ID}))(t)
	equal(t, "exit", []any{exit.Code, exit.Hits.Memory}, []any{137, true})
}

func TestRequestThatIsUnderstoodOnlyInPartIsRefused(t *testing.T) {
	t.Parallel()
	hostEnd, guestEnd := net.Pipe()
	go func() { _ = guest.ServeUnconfined(guestEnd, "/") }()
	session := get(yamux.Client(hostEnd, nil))(t)
	defer session.Close()
	for request, want := range map[string]string{
		`{"format":3,"list":{}}`:                        "rebuild the image",
		`{"format":1,"setup":{"traits":{},"strict":1}}`: `unknown field "strict"`,
		`{"format":1,"setup":{"hostname":"a"}}`:         "speaks protocol 2 and the host 1",
	} {
		frames := wire.NewFramer(get(session.Open())(t), wire.MaxChunk)
		var reply wire.Reply
		must(t, errors.Join(frames.Write(wire.FrameRequest, []byte(request)), frames.ReadJSON(wire.FrameReply, &reply)))
		if reply.Error == nil || !strings.Contains(reply.Error.Message, want) {
			t.Errorf("%s got %+v", request, reply.Error)
		}
	}
}
