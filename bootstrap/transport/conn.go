package transport

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"

	"golang.org/x/crypto/ssh"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/layout"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

const (
	stepStart   = "start the agent"
	stepInstall = "install the agent"
)

// The scripts below run under sh with the marker in $1; see process for the
// characters that they must avoid.
var (
	startScript = `[ -x ` + layout.Agent + ` ] || { echo "$1 absent"; exit; }; echo "$1 ready"; exec ` + layout.Agent + ` agent session`

	// head reads no further than the agent's last byte, because nothing else
	// is sent until the script has answered. A file that vanishes was collected by
	// the agent of another apply.
	installScript = `echo "$1 machine $(uname -sm)"; read -r size sum || exit; umask 022; d=` + layout.Agents + `; f=$d/incoming-${1#*-}; ` +
		`undo() { rm -f "$f"; rmdir $d ${d%/*} 2>/dev/null; echo "$1 $2"; exit; }; ` +
		`fail() { [ -e "$f" ] || undo "$1" collected; undo "$1" "$2"; }; mkdir -p $d && true >"$f" || undo "$1" unwritten; ` +
		`head -c "$size" >"$f" && chmod 755 "$f" && got=$(sha256sum <"$f") || fail "$1" unwritten; ` +
		`[ "${got%% *}" = "$sum" ] || fail "$1" damaged; [ -x "$f" ] || fail "$1" noexec; ` +
		`echo "$1 ready"; exec "$f" agent session`
)

var architectures = map[string]string{"Linux x86_64": "amd64", "Linux aarch64": "arm64", "Linux arm64": "arm64"}

// Conn is a login on a host. Keep one Agent open on it at a time: a server
// may allow no more.
type Conn struct {
	config     *Config
	user       string
	link       *link
	client     *ssh.Client
	hostKey    string
	bastionKey string

	mu sync.Mutex
	// noSudo is why sudo failed. It is not asked again, since every wrong
	// password counts towards locking the account.
	noSudo error
}

// HostKey is the key to pin for this host: the authority's, if the host was
// trusted for its certificate.
func (c *Conn) HostKey() string { return c.hostKey }

// BastionKey is the same for the target's bastion, or "" without one.
func (c *Conn) BastionKey() string { return c.bastionKey }

// Close ends the connection and any Agent on it.
func (c *Conn) Close() error { return c.link.Close() }

// Start runs the installed agent and changes nothing on the host. Where sudo
// is not to be had, the agent runs as the user; see Agent.Privileged. The
// failure's code is spec.NoAgent if the agent is absent or cannot run.
func (c *Conn) Start(ctx context.Context) (*Agent, error) {
	p, word, err := c.runAsRoot(ctx, stepStart, startScript)
	var unprivileged error
	if failure, ok := errors.AsType[*spec.Failure](err); ok && failure.Step == stepSudo {
		unprivileged = err
		p, word, err = c.runAsUser(ctx, stepStart, startScript)
	}
	if err != nil {
		return nil, err
	}
	if word != "ready" {
		p.close()
		return nil, fail(spec.NoAgent, stepStart, errors.New("the agent is not installed"), remedyNoAgent)
	}
	return p.agent(ctx, unprivileged)
}

// Install uploads the agent that load gives for the host's architecture, with
// its SHA-256, and runs it as root. The file does not become the host's
// current agent: that is for the agent itself to do.
func (c *Conn) Install(ctx context.Context, load func(arch string) (binary []byte, digest string, err error)) (*Agent, error) {
	p, word, err := c.runAsRoot(ctx, stepInstall, installScript)
	if err != nil {
		return nil, err
	}
	if err := p.upload(ctx, strings.TrimPrefix(word, "machine "), load); err != nil {
		p.close()
		return nil, err
	}
	return p.agent(ctx, nil)
}

func (p *process) upload(ctx context.Context, machine string, load func(string) ([]byte, string, error)) error {
	arch, ok := architectures[machine]
	if !ok {
		return fail("", stepInstall, fmt.Errorf("the host is %q", machine), "Use hosts that run Linux on x86-64 or arm64.")
	}
	binary, digest, err := load(arch)
	if err != nil {
		return err
	}
	// The script may give up half way, so its answer is awaited meanwhile.
	// Only a stall counts against the timeout: a slow line takes as long as it takes.
	go func() {
		const chunk = 64 << 10
		_, err := io.WriteString(p.stream, fmt.Sprintf("%d %s\n", len(binary), strings.TrimPrefix(digest, "sha256:")))
		for rest := binary; err == nil && len(rest) > 0; rest = rest[min(chunk, len(rest)):] {
			p.extendDeadline()
			_, err = p.stream.Write(rest[:min(chunk, len(rest))])
		}
	}()
	word, err := p.next(ctx)
	switch {
	case err != nil:
		return p.explain(ctx, err)
	case word == "ready":
		return nil
	case word == "collected":
		return fail(spec.Busy, "lock the host", errors.New("another apply is changing it"), "Wait for that apply to end.")
	case word == "noexec":
		return fail("", stepInstall, errors.New(layout.Agents+" does not allow programs to run"), "Mount /opt/sandfleet without noexec.")
	case word == "damaged":
		return fail("", stepInstall, errors.New("the uploaded agent has the wrong checksum"), "Check that the user's shell start-up files do not read standard input, and try again.")
	}
	return fail("", stepInstall, fmt.Errorf("cannot write to %s: %s", layout.Agents, p.stderrTail()), "Make sure that /opt is writable and has free space.")
}
