package transport

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/user"
	"strings"
	"sync"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/transport/knownhosts"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/transport/sshconfig"
)

const (
	stepConnect = "connect"

	// bootPoll is the pause between tries of a host that is not up.
	bootPoll = time.Second
	// keyGrace is how long a host that was seen coming up may refuse us:
	// cloud-init often installs the keys after sshd has started.
	keyGrace = time.Minute
	// keyPoll is the pause after such a refusal. sshd's PerSourcePenalties ban
	// a client that fails more often than every five seconds.
	keyPoll = 12 * time.Second
)

// Dialer connects to hosts. It is safe for concurrent use.
type Dialer struct {
	config    Config
	local     sshconfig.Local
	sshConfig *sshconfig.Config
	known     knownhosts.Files
	keys      keyring

	// life ends with Close, and every connection with it.
	life context.Context
	end  context.CancelFunc

	mu       sync.Mutex
	bastions map[string]*bastion
}

// NewDialer reads ssh_config. Keys and known_hosts are read when they are
// needed, since the same apply may be about to write them.
func NewDialer(config Config) (*Dialer, error) {
	config.ConnectTimeout = cmp.Or(config.ConnectTimeout, DefaultConnectTimeout)
	config.BootTimeout = cmp.Or(config.BootTimeout, DefaultBootTimeout)
	d := &Dialer{
		config:   config,
		local:    localUser(),
		keys:     keyring{keys: map[[2]string]*privateKey{}, agents: map[string]*sshAgent{}},
		bastions: map[string]*bastion{},
	}
	var err error
	if d.sshConfig, err = sshconfig.Load(d.local, config.ConfigFile); err != nil {
		return nil, fail(spec.Unreachable, "read ssh_config", err, `Correct the file, or set ssh.config_file to another one or to "none".`)
	}
	d.life, d.end = context.WithCancel(context.Background())
	return d, nil
}

// localUser falls back on the environment, as CI jobs often run under a user
// ID that has no account.
func localUser() sshconfig.Local {
	local := sshconfig.Local{User: cmp.Or(os.Getenv("USER"), "root")}
	local.Home, _ = os.UserHomeDir()
	if account, err := user.Current(); err == nil {
		local.User = account.Username[strings.LastIndex(account.Username, `\`)+1:]
		local.Home = cmp.Or(local.Home, account.HomeDir)
	}
	return local
}

// Close ends all connections.
func (d *Dialer) Close() error {
	d.end()
	d.keys.close()
	return nil
}

// Dial logs in to a host. ctx bounds only the dial, not the connection.
func (d *Dialer) Dial(ctx context.Context, target Target) (*Conn, error) {
	if d.config.Unknown {
		return nil, fail(spec.Unreachable, stepConnect, errors.New("the provider's SSH settings are not known until apply"), "The host is checked during apply.")
	}
	host, err := d.route(ctx, target)
	if err != nil {
		return nil, err
	}
	if target.WaitForBoot {
		return d.awaitBoot(ctx, host)
	}
	return d.connect(ctx, host, bastionMemory)
}

// awaitBoot tries until the host is up. An untrusted host key ends the wait. A refused
// login is retried only if the host was down within keyGrace, and never with a password:
// wrong ones lock accounts.
func (d *Dialer) awaitBoot(ctx context.Context, host *hop) (*Conn, error) {
	start := time.Now()
	var lastDown time.Time
	hasPassword := d.config.Host.Password != "" || d.config.Bastion.Password != ""
	for {
		conn, err := d.connect(ctx, host, bootPoll/2)
		failure, ok := errors.AsType[*spec.Failure](err)
		wait := keyPoll
		switch {
		case !ok:
			return conn, err
		case failure.Code == spec.Unreachable:
			lastDown, wait = time.Now(), bootPoll
		case failure.Code != spec.Denied || hasPassword || time.Since(lastDown) > keyGrace:
			return nil, err
		}
		if time.Since(start) < d.config.BootTimeout && pause(ctx, wait) {
			continue
		}
		if errors.Is(ctx.Err(), context.Canceled) {
			return nil, ctx.Err()
		}
		return nil, amend(failure, "", fmt.Sprintf(" (waited %s for it to come up)", time.Since(start).Round(time.Second)))
	}
}

// pause sleeps for about that long, so that many who wait do not wake
// together. It is false if ctx ended first.
func pause(ctx context.Context, about time.Duration) bool {
	select {
	case <-time.After(about/2 + rand.N(about)): //nolint:gosec // jitter
		return true
	case <-ctx.Done():
		return false
	}
}
