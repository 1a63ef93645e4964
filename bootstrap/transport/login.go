package transport

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"

	"golang.org/x/crypto/ssh"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

const stepLogin = "log in"

// algorithms leaves out SHA-1 and CBC. The cheapest of the safe ones come
// first: a plan's time is mostly its handshakes.
var algorithms = ssh.Config{
	KeyExchanges: []string{
		ssh.KeyExchangeMLKEM768X25519, ssh.KeyExchangeCurve25519, ssh.KeyExchangeECDHP256, ssh.KeyExchangeECDHP384,
		ssh.KeyExchangeECDHP521, ssh.KeyExchangeDH14SHA256, ssh.KeyExchangeDH16SHA512, ssh.KeyExchangeDHGEXSHA256,
	},
	Ciphers: []string{
		ssh.CipherAES128GCM, ssh.CipherAES256GCM, ssh.CipherChaCha20Poly1305,
		ssh.CipherAES128CTR, ssh.CipherAES192CTR, ssh.CipherAES256CTR,
	},
	MACs: []string{ssh.HMACSHA256ETM, ssh.HMACSHA512ETM, ssh.HMACSHA256, ssh.HMACSHA512},
}

// handshake is one try to log in, and what it learnt on the way.
type handshake struct {
	dialer *Dialer
	hop    *hop
	trust  *trust

	pin      string   // set once the host key is accepted
	methods  []string // how the server lets users log in
	offered  []ssh.Signer
	problems []string
	banner   tail
}

// login takes ownership of socket.
func (d *Dialer) login(ctx context.Context, socket net.Conn, h *hop, trust *trust) (*Conn, error) {
	link := newLink(d.life, socket)
	type result struct {
		conn *Conn
		err  error
	}
	// Closing the socket would not end a wait for ssh-agent, hence a goroutine.
	done := make(chan result, 1)
	go func() {
		conn, err := (&handshake{dialer: d, hop: h, trust: trust}).run(link)
		done <- result{conn, err}
	}()
	select {
	case r := <-done:
		if r.err != nil {
			link.end(r.err)
		}
		return r.conn, r.err
	case <-ctx.Done():
		link.end(ctx.Err())
		return nil, ctx.Err()
	}
}

func (s *handshake) run(link *link) (*Conn, error) {
	conn, channels, requests, err := ssh.NewClientConn(link, s.hop.address(), &ssh.ClientConfig{
		Config:            algorithms,
		User:              s.hop.User,
		ClientVersion:     "SSH-2.0-sandfleet",
		HostKeyAlgorithms: s.trust.algorithms(),
		HostKeyCallback:   s.checkHostKey,
		Auth:              s.authMethods(),
		AuthCallback: func(ctx *ssh.ClientAuthContext) (ssh.AuthMethod, error) {
			s.methods = ctx.AllowedMethods
			return nil, nil // go on with Auth
		},
		BannerCallback: func(message string) error {
			_, err := s.banner.Write([]byte(message))
			return err
		},
	})
	if err != nil {
		return nil, s.explain(err, link)
	}
	client := ssh.NewClient(conn, channels, requests)
	go link.watch(client, s.dialer.config.ConnectTimeout)
	return &Conn{config: &s.dialer.config, user: s.hop.User, link: link, client: client, hostKey: s.pin}, nil
}

// checkHostKey also runs at a later key exchange that brings another key.
func (s *handshake) checkHostKey(_ string, _ net.Addr, key ssh.PublicKey) error {
	pin, err := s.trust.verify(key)
	switch {
	case err != nil:
		return err
	case s.pin == "":
		s.pin = pin
	case s.pin != pin:
		return errors.New("the host key changed during the connection")
	}
	return nil
}

func (s *handshake) authMethods() []ssh.AuthMethod {
	methods := []ssh.AuthMethod{ssh.PublicKeysCallback(func() ([]ssh.Signer, error) {
		s.offered, s.problems = s.dialer.identitiesFor(s.hop)
		return s.offered, nil
	})}
	password := s.hop.credentials.Password
	if password == "" {
		return methods
	}
	return append(methods, ssh.Password(password), ssh.KeyboardInteractive(func(_, _ string, questions []string, echoed []bool) ([]string, error) {
		if len(questions) > 1 || slices.Contains(echoed, true) {
			return nil, errors.New("the server asks for more than a password")
		}
		return slices.Repeat([]string{password}, len(questions)), nil
	}))
}

func (s *handshake) explain(err error, link *link) error {
	if failure, ok := errors.AsType[*spec.Failure](err); ok {
		return failure
	}
	if _, ok := errors.AsType[*ssh.AlgorithmNegotiationError](err); ok {
		return fail(spec.Denied, stepConnect, err, "Enable current algorithms in the host's sshd_config.")
	}
	lost := errors.Is(context.Cause(link.life), errLost)
	tooMany := strings.Contains(strings.ToLower(err.Error()), "too many authentication failures")
	switch {
	case s.pin == "" && lost:
		return errDropped
	case strings.Contains(s.banner.String(), "System is booting up"): // pam_nologin
		return fail(spec.Unreachable, stepLogin, errors.New("the host is still booting"), "Try again when it is up.")
	case tooMany:
		return fail(spec.Denied, stepLogin, s.refusal(), "The server's MaxAuthTries ran out. Name the right key with private_key_file, or with IdentityFile and IdentitiesOnly in ssh_config.")
	case s.methods == nil || lost:
		return err
	}
	if !strings.Contains(err.Error(), "unable to authenticate") {
		s.problems = append(s.problems, err.Error())
	}
	attribute := "ssh"
	if s.hop.role != roleHost {
		attribute = "bastion_ssh"
	}
	return fail(spec.Denied, stepLogin, s.refusal(),
		fmt.Sprintf("Set the user and a key that the host accepts in the provider's %s attribute, or add the key to ssh-agent.", attribute))
}

func (s *handshake) refusal() error {
	details := s.problems
	switch {
	case !slices.Contains(s.methods, "publickey"):
		details = append(details, "the server asks for "+strings.Join(s.methods, " or "))
	case len(s.offered) == 0:
		details = append(details, "there was no key to offer")
	default:
		details = append(details, "offered "+describeKeys(s.offered))
	}
	if s.hop.credentials.Password != "" {
		details = append(details, "the password was not accepted")
	}
	return fmt.Errorf("authentication as %q failed: %s", s.hop.User, strings.Join(details, "; "))
}
