//go:build linux

package ssh_test

import (
	"errors"
	"fmt"
	"net"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/transport"
	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
)

func dialMany(t *testing.T, dialer *transport.Dialer, target transport.Target, count int) error {
	t.Helper()
	var group errgroup.Group
	for range count {
		group.Go(func() error {
			_, err := dialer.Dial(t.Context(), target)
			return err
		})
	}
	return group.Wait()
}

func TestBastion(t *testing.T) {
	t.Parallel()
	hosts := lab.NewHosts(t, 2)
	gate, inner := hosts[0], hosts[1]
	inner.Hide(t)
	through := func(bastion sshd) transport.Target {
		target := pinned(inner)
		target.Bastion = new(bastion.target().Endpoint)
		return target
	}
	_, err := dial(t, as(t, lab.Login), pinned(inner))
	wantFailure(t, err, spec.Unreachable)

	t.Run("one connection serves all, under tight limits", func(t *testing.T) {
		bastion := startSSHD(t, gate, "MaxSessions 0", "MaxStartups 1")
		target := through(bastion)
		target.Port = startSSHD(t, inner, "MaxStartups 2").port
		target.Bastion.HostKey, target.TrustOnFirstUse = "", true
		dialer := newDialer(t, as(t, lab.Login))
		must(t, dialMany(t, dialer, target, 6))

		// The resources after the pool come with the key that it has pinned.
		target.Bastion.HostKey = gate.HostKey
		conn, err := dialer.Dial(t.Context(), target)
		must(t, err)
		if conn.BastionKey() != gate.HostKey || bastion.count("Connection from") != 1 {
			t.Errorf("pinned %q over %d connections", conn.BastionKey(), bastion.count("Connection from"))
		}
		agent, err := conn.Install(t.Context(), loadAgent(t))
		must(t, err)
		must(t, askReport(t, agent))

		// An open connection vouches for no other pool's bastion.
		target.Bastion.HostKey = lab.NewKey(t).Public
		_, err = dialer.Dial(t.Context(), target)
		wantFailure(t, err, spec.Untrusted, "bastion "+bastion.address(), "has changed")
		target.Bastion.HostKey, target.TrustOnFirstUse = "", false
		_, err = dialer.Dial(t.Context(), target)
		wantFailure(t, err, spec.Untrusted, "bastion", "unknown host key", fingerprint(t, gate.HostKey))
	})

	t.Run("credentials of its own", func(t *testing.T) {
		key := keygen(t)
		bastion := accepting(t, gate, []string{key})
		config := as(t, lab.Login)
		config.Host.Password = "for the hosts only"
		wantFailure(t, dialMany(t, newDialer(t, config), through(bastion), 4), spec.Denied, "bastion_ssh")
		if bastion.count("Connection from") != 1 || bastion.count("password") != 0 {
			t.Errorf("the bastion saw more than one try with a key:\n%s", readFile(t, gate.Path(bastion.log)))
		}
		config.Bastion = transport.Credentials{User: "root", PrivateKeyFile: key}
		mustDial(t, config, through(bastion))
	})

	t.Run("no forwarding", func(t *testing.T) {
		_, err := dial(t, as(t, lab.Login), through(startSSHD(t, gate, "AllowTcpForwarding no")))
		wantFailure(t, err, spec.Denied, "cannot open a tunnel", "AllowTcpForwarding")
	})

	t.Run("ProxyJump and ProxyCommand", func(t *testing.T) {
		first, second := startSSHD(t, gate), startSSHD(t, gate)
		config := transport.Config{ConfigFile: writeFile(t, fmt.Sprintf(`
Host jumped
  ProxyJump root@%s,ssh://%s
Host piped
  ProxyCommand ssh -F none -i %s -o UserKnownHostsFile=%[4]s -o KexAlgorithms=curve25519-sha256 -W %%h:%%p %%r@%[5]s
Host broken
  ProxyCommand sh -c 'echo session expired >&2; exit 3'
Host jumped piped broken
  HostName %[6]s
Host *
  User ops
  IdentityFile %[3]s
  UserKnownHostsFile %[4]s
`, first.address(), second.address(), lab.ClientKey(t).File, writeFile(t, gate.KnownHosts()+"\n"+inner.KnownHosts()+"\n"), gate.Address, inner.Address))}
		dialer := newDialer(t, config)
		alias := func(name string) transport.Target {
			return transport.Target{Endpoint: transport.Endpoint{Address: name}}
		}
		must(t, dialMany(t, dialer, alias("jumped"), 3))
		if first.count("Accepted publickey for root") != 1 || second.count("Accepted publickey for ops") != 1 {
			t.Error("each jump host should have seen one login")
		}
		must(t, dialMany(t, dialer, alias("piped"), 1))
		wantFailure(t, dialMany(t, dialer, alias("broken"), 1), spec.Unreachable, "ProxyCommand failed: session expired")
	})

	t.Run("a lost bastion is dialled again", func(t *testing.T) {
		dialer, target := newDialer(t, as(t, lab.Login)), pinned(inner)
		target.Bastion, target.WaitForBoot = new(pinned(gate).Endpoint), true
		must(t, dialMany(t, dialer, target, 1))
		gate.Reboot(t)
		must(t, dialMany(t, dialer, target, 1))
	})
}

func TestNetwork(t *testing.T) {
	t.Parallel()
	host := lab.NewHost(t)

	t.Run("MaxStartups", func(t *testing.T) {
		server := startSSHD(t, host, "MaxStartups 1")
		occupier, err := net.Dial("tcp", server.address())
		must(t, err)
		dialer, done := newDialer(t, as(t, lab.Login)), make(chan error, 1)
		go func() { done <- dialMany(t, dialer, server.target(), 2) }()
		lab.Eventually(t, func() error {
			if server.count("past MaxStartups") == 0 {
				return errors.New("sshd has dropped no connection")
			}
			return nil
		})
		must(t, occupier.Close())
		must(t, <-done)
	})

	t.Run("a booting host is waited for", func(t *testing.T) {
		host.Stop(t)
		config, target := as(t, lab.Login), pinned(host)
		config.ConnectTimeout, config.BootTimeout, target.WaitForBoot = time.Second, time.Second, true
		_, err := dial(t, config, target)
		wantFailure(t, err, spec.Unreachable, "for it to come up")

		dialer, done := newDialer(t, as(t, lab.Login)), make(chan error, 1)
		go func() { done <- dialMany(t, dialer, target, 1) }()
		host.Start(t)
		must(t, <-done)
	})

	t.Run("so are the end of the boot, and keys that come late", func(t *testing.T) {
		server := startSSHD(t, host, "AuthorizedKeysFile /etc/ssh/late")
		logged := func(text string) {
			before := server.count(text)
			lab.Eventually(t, func() error {
				if server.count(text) == before {
					return fmt.Errorf("sshd has not logged %q", text)
				}
				return nil
			})
		}
		host.Run(t, "cp /home/ops/.ssh/authorized_keys /etc/ssh/late; chmod 644 /etc/ssh/late; echo 'System is booting up.' >/run/nologin")
		target := server.target()
		target.WaitForBoot = true
		dialer, done := newDialer(t, as(t, lab.Login)), make(chan error, 1)
		go func() { done <- dialMany(t, dialer, target, 1) }()
		logged("Access denied for user")
		host.Run(t, "mv /etc/ssh/late /etc/ssh/later; rm /run/nologin")
		logged("Connection closed by authenticating user")
		host.Run(t, "mv /etc/ssh/later /etc/ssh/late")
		must(t, <-done)
	})

	t.Run("silence ends in a timeout", func(t *testing.T) {
		config := as(t, "root")
		config.ConnectTimeout = 8 * time.Second
		agent, err := mustDial(t, config, pinned(host)).Install(t.Context(), loadAgent(t))
		must(t, err)
		host.BlackHole(t)
		wantFailure(t, askReport(t, agent), spec.Unreachable, "went silent for 8s")
		config.ConnectTimeout = time.Second
		_, err = dial(t, config, pinned(host))
		wantFailure(t, err, spec.Unreachable, "no answer from "+host.Address+":22 within 1s")
	})
}
