//go:build linux

package vm

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"testing"
)

const (
	hostVariable  = "KVM_HOST"
	keyVariable   = "KVM_HOST_KEY_FILE"
	relayVariable = "SANDFLEET_TEST_KVM_RELAY"
)

func givenAddress() (*url.URL, error) {
	given, err := url.Parse("ssh://" + os.Getenv(hostVariable))
	if err != nil || given.User == nil || os.Getenv(keyVariable) == "" {
		return nil, fmt.Errorf("set %s to user@address[:port], and %s to its private key", hostVariable, keyVariable)
	}
	return given, nil
}

// RelayToGivenHost opens the only way out of the lab: a Unix socket that leads
// to the given host's sshd. It runs in the process that stays outside.
func RelayToGivenHost() error {
	if os.Getenv(hostVariable) == "" {
		return nil
	}
	given, err := givenAddress()
	if err != nil {
		return err
	}
	socket := filepath.Join(os.TempDir(), "sandfleet-kvm-"+rand.Text())
	listener, err := net.Listen("unix", socket)
	if err != nil {
		return err
	}
	go relay(listener, "tcp", net.JoinHostPort(given.Hostname(), cmp.Or(given.Port(), "22")))
	return os.Setenv(relayVariable, socket)
}

// Given makes the host that $KVM_HOST names appear on the lab's loopback. It
// returns nil if there is none.
func Given(t *testing.T) *Host {
	if os.Getenv(hostVariable) == "" {
		return nil
	}
	given, err := givenAddress()
	must(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() {
		_ = listener.Close()
		_ = os.Remove(os.Getenv(relayVariable))
	})
	go relay(listener, "unix", os.Getenv(relayVariable))

	knownAs := given.Hostname()
	if port := given.Port(); port != "" && port != "22" {
		knownAs = fmt.Sprintf("[%s]:%s", knownAs, port)
	}
	return &Host{
		User: given.User.Username(), KeyFile: os.Getenv(keyVariable),
		Address: "127.0.0.1", Port: listener.Addr().(*net.TCPAddr).Port,
		trust: "HostKeyAlias=" + knownAs, control: filepath.Join(t.TempDir(), "ssh"),
	}
}

func relay(listener net.Listener, network, address string) {
	for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
		go func() {
			defer near.Close()
			far, err := net.Dial(network, address)
			if err != nil {
				return
			}
			go func() {
				defer far.Close()
				_, _ = io.Copy(far, near)
			}()
			_, _ = io.Copy(near, far)
		}()
	}
}
