package transport

import (
	"cmp"
	"fmt"
	"io"
	"net"
	"os"
	"runtime"
	"strings"
	"sync"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/agent"
)

const windowsAgentPipe = `\\.\pipe\openssh-ssh-agent`

// keyring shares parsed keys and ssh-agent connections among all logins.
type keyring struct {
	mu     sync.Mutex
	keys   map[[2]string]*privateKey // by text and passphrase
	agents map[string]*sshAgent      // by socket
}

type sshAgent struct {
	conn    io.Closer
	signers func() ([]ssh.Signer, error)
}

func (r *keyring) parse(text, passphrase string) (*privateKey, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	id := [2]string{text, passphrase}
	if key := r.keys[id]; key != nil {
		return key, nil
	}
	key, err := parsePrivateKey(text, passphrase)
	if err == nil {
		r.keys[id] = key
	}
	return key, err
}

// agentKeys lists the keys of the agent at socket; "" is the usual one.
func (r *keyring) agentKeys(socket string) ([]ssh.Signer, error) {
	socket = cmp.Or(socket, os.Getenv("SSH_AUTH_SOCK"))
	if socket == "" && runtime.GOOS == "windows" {
		socket = windowsAgentPipe
	}
	if socket == "" || socket == "none" {
		return nil, nil
	}
	a, err := r.agent(socket)
	if err != nil {
		return nil, fmt.Errorf("ssh-agent: %w", err)
	}
	return a.signers()
}

func (r *keyring) agent(socket string) (*sshAgent, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if a := r.agents[socket]; a != nil {
		return a, nil
	}
	var (
		conn io.ReadWriteCloser
		err  error
	)
	if strings.HasPrefix(socket, `\\`) || strings.HasPrefix(socket, "//./pipe/") {
		conn, err = os.OpenFile(socket, os.O_RDWR, 0)
	} else {
		conn, err = net.Dial("unix", socket)
	}
	if err != nil {
		return nil, err
	}
	// Hiding Close keeps the client to one request at a time, which is all
	// that a Windows pipe and several agents can take.
	r.agents[socket] = &sshAgent{conn, sync.OnceValues(agent.NewClient(struct{ io.ReadWriter }{conn}).Signers)}
	return r.agents[socket], nil
}

func (r *keyring) close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, a := range r.agents {
		_ = a.conn.Close() // nothing was left to write
	}
	clear(r.agents)
}
