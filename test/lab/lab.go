//go:build linux

// Package lab runs real hosts, with systemd and sshd, on one machine, next to
// the outside world that they talk to: DNS, web servers, a registry, a mirror.
//
// [Main] moves the test binary into network, mount and process namespaces of
// its own. Nothing in there can reach the machine's network, several labs can
// run at once, and every process ends with the test binary.
//
//	func TestMain(m *testing.M) { lab.Main(m) }
//
//	func TestHostname(t *testing.T) {
//		host := lab.NewHost(t)
//		t.Log(host.Run(t, "hostname"))
//	}
package lab

import (
	"fmt"
	"os"
	"time"
)

// Each stage of Main tells the next through the environment.
const (
	stageVariable = "SANDFLEET_LAB_STAGE"
	dirVariable   = "SANDFLEET_LAB_DIR"
	stageInit     = "init"
	stageRun      = "run"
)

// patience bounds every wait. It is long because labs share a busy machine.
const patience = 2 * time.Minute

// T is the part of [testing.TB] that the lab uses, so that the demo can drive
// a lab too.
type T interface {
	Helper()
	Cleanup(func())
	Failed() bool
	Logf(format string, args ...any)
	Errorf(format string, args ...any)
	Fatalf(format string, args ...any)
	Skipf(format string, args ...any)
}

// Runner is what Main runs: a [testing.M], usually.
type Runner interface{ Run() int }

// world is the lab that this process lives in.
type world struct {
	manifest
	dir       string
	key       Key
	ca        *CA
	dns       *DNSServer
	hosts     *numbers
	servers   *numbers
	skeleton  string
	bridgeIdx int
}

// current is nil outside a lab. A process has one set of namespaces, so it has
// one lab.
var current *world

// Main prepares what is not cached yet, runs m inside a new lab, and exits.
// Tests can use only the parts that are named here. Without root, m runs
// where it is and the tests that need the lab skip.
func Main(m Runner, parts ...Part) {
	code, err := runStage(m, parts)
	if err != nil {
		fmt.Fprintln(os.Stderr, "lab:", err)
		code = 1
	}
	os.Exit(code)
}

func runStage(m Runner, parts []Part) (int, error) {
	switch dir := os.Getenv(dirVariable); {
	case os.Geteuid() != 0:
		return m.Run(), nil
	case os.Getenv(stageVariable) == stageInit:
		return runInit(dir)
	case os.Getenv(stageVariable) == stageRun:
		w, err := openWorld(dir)
		if err != nil {
			return 0, err
		}
		current = w
		return m.Run(), nil
	default:
		return runOutside(parts)
	}
}

func openWorld(dir string) (*world, error) {
	w := &world{dir: dir, hosts: newNumbers(11, 254), servers: newNumbers(10, 254)}
	for _, step := range []func() error{w.readManifest, w.createNetwork, w.createIdentities, w.createSkeleton, w.startDNS} {
		if err := step(); err != nil {
			return nil, err
		}
	}
	return w, nil
}

// Entered reports whether Main has already moved this process into a lab.
// TestMain runs again in there, so set-up that needs the machine's network
// goes under "if !lab.Entered()".
func Entered() bool { return os.Getenv(stageVariable) != "" }

// Require skips the test where there is no lab. With CI=true it fails instead.
// Every constructor in this package calls it.
func Require(t T) {
	t.Helper()
	switch {
	case current != nil:
	case os.Geteuid() == 0:
		t.Fatalf("this test needs the lab: call lab.Main from TestMain")
	case os.Getenv("CI") == "true":
		t.Fatalf("the lab needs root, and CI may not leave its tests out")
	default:
		t.Skipf("left out: the lab needs root")
	}
}

// Eventually polls until check returns nil, and fails the test with the last
// error if that takes two minutes.
func Eventually(t T, check func() error) {
	t.Helper()
	must(t, poll(patience, check))
}

func poll(limit time.Duration, check func() error) error {
	deadline := time.Now().Add(limit)
	for pause := 10 * time.Millisecond; ; pause = min(pause*3/2, 250*time.Millisecond) {
		err := check()
		if err == nil {
			return nil
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("after %s: %w", limit, err)
		}
		time.Sleep(pause)
	}
}

func must(t T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("lab: %v", err)
	}
}
