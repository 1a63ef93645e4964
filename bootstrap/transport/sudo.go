package transport

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync/atomic"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

const stepSudo = "become root"

// A wrapper gets the script in $1 and the marker in $2, and leaves the marker
// in $1 for the script. Testing who owns /etc spares root a process for id.
const (
	wrapperStart = `PATH=$PATH:/usr/bin:/bin:/usr/sbin:/sbin; s=$1; shift; `
	asUser       = wrapperStart + `eval "$s"`
	ifRoot       = wrapperStart + `[ -O /etc ] && { eval "$s"; exit; }; echo "$1 user"; export LC_ALL=C; `
	sudoQuietly  = ifRoot + `exec sudo -n /bin/sh -c "$s" sh "$1"`
	sudoAsking   = ifRoot + `exec sudo -S -p "$1:password:" /bin/sh -c "$s" sh "$1"`
)

// runAsUser starts a script and returns its first line.
func (c *Conn) runAsUser(ctx context.Context, step, script string) (*process, string, error) {
	p, err := c.open(ctx, step, asUser, script)
	if err != nil {
		return nil, "", err
	}
	go p.collectStderr()
	word, err := p.next(ctx)
	if err != nil {
		defer p.close()
		return nil, "", p.explain(ctx, err)
	}
	return p, word, nil
}

// runAsRoot is runAsUser with privilege. If that is what fails, the failure's
// step is stepSudo.
func (c *Conn) runAsRoot(ctx context.Context, step, script string) (*process, string, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.noSudo != nil {
		return nil, "", c.noSudo
	}
	wrapper := sudoQuietly
	if c.config.NoSudo {
		wrapper = ifRoot
	} else if c.config.SudoPassword != "" {
		wrapper = sudoAsking
	}
	p, err := c.open(ctx, step, wrapper, script)
	if err != nil {
		return nil, "", err
	}
	prompts := &promptWatcher{process: p, prompt: []byte(p.marker + ":password:")}
	go p.collectStderr(prompts)

	word, err := p.next(ctx)
	reachedSudo := word == "user"
	if reachedSudo {
		word, err = p.next(ctx)
	}
	prompts.done.Store(true)
	if err == nil {
		return p, word, nil
	}
	defer p.close()
	ended := errors.Is(err, io.EOF) || prompts.count.Load() > 1
	if !reachedSudo || !ended || ctx.Err() != nil || c.link.life.Err() != nil {
		return nil, "", p.explain(ctx, err)
	}
	c.noSudo = c.sudoFailure(p, prompts.count.Load() > 1)
	return nil, "", c.noSudo
}

func (c *Conn) sudoFailure(p *process, wrongPassword bool) error {
	if c.config.NoSudo {
		return fail(spec.Denied, stepSudo, fmt.Errorf("%q is not root, and ssh.sudo is false", c.user), "Log in as root, or allow sudo.")
	}
	if wrongPassword {
		return fail(spec.Denied, stepSudo, fmt.Errorf("sudo did not accept the password of %q", c.user), "Correct ssh.sudo_password.")
	}
	said := strings.ReplaceAll(p.stderrTail(), p.marker+":password:", "")
	rule := fmt.Sprintf("add this line with visudo: %s ALL=(root) NOPASSWD: ALL", c.user)
	has := func(text string) bool { return strings.Contains(said, text) }
	switch {
	case has("must have a tty"):
		return fail(spec.Denied, stepSudo, errors.New("sudo has requiretty set, and a terminal cannot carry the agent's binary stream"),
			fmt.Sprintf("Add this line with visudo: Defaults:%s !requiretty", c.user))
	case has("password is required"), has("authentication is required"):
		return fail(spec.Denied, stepSudo, fmt.Errorf("sudo asks %q for a password, or does not allow that user", c.user), "Set ssh.sudo_password, log in as root, or "+rule)
	case has("sudo: not found"), has("sudo: command not found"):
		return fail(spec.Denied, stepSudo, fmt.Errorf("%q is not root, and sudo is not installed", c.user), "Log in as root, or install sudo and "+rule)
	case has("is not allowed to"), has("not in the sudoers"), has("agent session"):
		return fail(spec.Denied, stepSudo, fmt.Errorf("sudo does not allow %q to run /bin/sh as root", c.user), "Log in as root, or "+rule)
	}
	return fail(spec.Denied, stepSudo, fmt.Errorf("sudo failed for %q: %s", c.user, said), "Log in as root, or "+rule)
}

// promptWatcher reads standard error and answers sudo's prompt. Sent unasked,
// the password would reach whatever else reads standard input. A second prompt
// means that it was wrong.
type promptWatcher struct {
	process *process
	prompt  []byte
	recent  []byte // enough to find a prompt that spans two writes
	count   atomic.Int32
	done    atomic.Bool
}

func (w *promptWatcher) Write(p []byte) (int, error) {
	if w.done.Load() {
		return len(p), nil
	}
	w.recent = append(w.recent, p...)
	if _, rest, found := bytes.Cut(w.recent, w.prompt); found {
		if w.recent = rest; w.count.Add(1) == 1 {
			// If this fails, so does the wait for the script.
			_, _ = io.WriteString(w.process.stream, w.process.conn.config.SudoPassword+"\n")
		} else {
			w.process.close()
		}
	}
	w.recent = w.recent[max(0, len(w.recent)-len(w.prompt)):]
	return len(p), nil
}
