// Package transport reaches the agent on a host over SSH.
//
// A Dialer applies ssh_config, verifies the host's key and logs in. The Conn
// that it returns starts the agent, as root where it can, on a single session
// channel, and speaks HTTP/2 over that channel. Nothing that a host sends is
// trusted: every read is bounded in size and time.
//
// Errors are *spec.Failure, or the context's own error after a cancellation.
// They leave out the host's name, which the caller knows better.
package transport

import "time"

// The timeouts that apply when Config leaves them zero.
const (
	DefaultConnectTimeout = 15 * time.Second
	DefaultBootTimeout    = 3 * time.Minute
)

// Config is how to log in, for all hosts.
type Config struct {
	Host Credentials
	// Bastion is for bastions and ProxyJump hosts. Where it has no secret of
	// its own, the key in Host is offered, but never the password.
	Bastion Credentials
	// SudoPassword is sent only in answer to sudo's prompt.
	SudoPassword string
	// NoSudo keeps an account that has no sudo out of sudo's log.
	NoSudo bool
	// ConfigFile replaces the usual ssh_config files, like `ssh -F`.
	ConfigFile string
	// KnownHostsFile replaces the files that ssh_config names.
	KnownHostsFile string
	// ConnectTimeout bounds a login, and then any silence of the host.
	ConnectTimeout time.Duration
	// BootTimeout bounds the wait for a Target with WaitForBoot.
	BootTimeout time.Duration
	// Unknown says that some of these settings are not known until apply.
	// Every host then counts as unreachable.
	Unknown bool
}

// Credentials identify a user. With a private key, only that key is offered;
// without, the keys of ssh-agent and ssh_config are.
type Credentials struct {
	User            string
	PrivateKey      string
	PrivateKeyFile  string
	Passphrase      string
	Certificate     string
	CertificateFile string
	Password        string
	AgentSocket     string // "none" turns ssh-agent off
}

func (c Credentials) hasKey() bool { return c.PrivateKey != "" || c.PrivateKeyFile != "" }

// Endpoint is an SSH server.
type Endpoint struct {
	Address string // a name, an IP address, or an alias from ssh_config
	Port    int    // zero: from ssh_config, else 22
	User    string // empty: from Credentials, else ssh_config, else the local user
	HostKey string // the pinned key or authority; empty: known_hosts decides
}

// Target is a host and the way to it.
type Target struct {
	Endpoint
	// Bastion takes the place of any ProxyJump or ProxyCommand for the host.
	Bastion *Endpoint
	// TrustOnFirstUse accepts a key from a host or bastion that has none on record.
	TrustOnFirstUse bool
	// WaitForBoot keeps trying a host that is not up yet, for BootTimeout.
	WaitForBoot bool
}
