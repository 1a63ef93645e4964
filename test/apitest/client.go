//go:build linux

// Package apitest calls the network API without an SDK, for tests that need exact
// control of each request, and runs pools of it in one process.
package apitest

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/api/e2b"
)

// A Client sends every request to one endpoint, whatever its host name.
type Client struct {
	HTTP        *http.Client
	Domain, Key string
}

// NewClient makes a new connection for each request, so that a load balancer spreads them.
func NewClient(endpoint, domain, authorities, key string) Client {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(authorities))
	return Client{Domain: domain, Key: key, HTTP: &http.Client{
		Timeout:       5 * time.Minute,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		Transport: &http.Transport{
			TLSClientConfig: &tls.Config{RootCAs: roots}, DisableKeepAlives: true,
			// HAProxy may never answer a connection that it was making to a server when that went down.
			TLSHandshakeTimeout: 15 * time.Second,
			DialContext: func(ctx context.Context, network, _ string) (net.Conn, error) {
				return new(net.Dialer).DialContext(ctx, network, endpoint)
			},
		},
	}}
}

// Kept returns a client that keeps one HTTP/2 connection, as the SDKs do.
func (c Client) Kept() Client {
	transport := c.HTTP.Transport.(*http.Transport).Clone()
	transport.DisableKeepAlives, transport.ForceAttemptHTTP2 = false, true
	c.HTTP = &http.Client{Transport: transport, CheckRedirect: c.HTTP.CheckRedirect}
	return c
}

// WithKey returns the same client for another tenant.
func (c Client) WithKey(key string) Client {
	c.Key = key
	return c
}

// Open sends a request such as "GET /path" to LABEL.DOMAIN, with headers such as "Name: value".
func (c Client) Open(t testing.TB, label, line string, body io.Reader, headers ...string) (*http.Response, error) {
	method, path, _ := strings.Cut(line, " ")
	request, err := http.NewRequestWithContext(t.Context(), method, "https://"+label+"."+c.Domain+path, body)
	if err != nil {
		return nil, err
	}
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		request.Header.Set(name, value)
	}
	return c.HTTP.Do(request)
}

// An Answer has Status 0, and the error as its Body, if the request failed.
type Answer struct {
	Status int
	Header http.Header
	Body   string
}

func answerOf(response *http.Response, err error) Answer {
	if err != nil {
		return Answer{Body: err.Error()}
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return Answer{Body: err.Error()}
	}
	return Answer{response.StatusCode, response.Header, string(body)}
}

// Send is Open for a whole answer.
func (c Client) Send(t testing.TB, label, line, body string, headers ...string) Answer {
	return answerOf(c.Open(t, label, line, strings.NewReader(body), headers...))
}

// Call makes a REST call with the client's key.
func (c Client) Call(t testing.TB, line, body string, headers ...string) Answer {
	return c.Send(t, "api", line, body, append(headers, "X-API-Key: "+c.Key)...)
}

// Want fails unless the answer has a status and holds all the phrases.
func (a Answer) Want(status int, phrases ...string) error {
	ok := a.Status == status
	for _, phrase := range phrases {
		ok = ok && strings.Contains(a.Body, phrase)
	}
	if !ok {
		return fmt.Errorf("got %d %.500q, want %d with %q", a.Status, a.Body, status, phrases)
	}
	return nil
}

// Field returns a string of the answer's JSON object, or else the whole answer.
func (a Answer) Field(name string) string {
	var fields map[string]any
	if _ = json.Unmarshal([]byte(a.Body), &fields); fields[name] == nil {
		return a.Body
	}
	return fmt.Sprint(fields[name])
}

func (a Answer) decode(t testing.TB, status int, into any) {
	t.Helper()
	if err := a.Want(status); err != nil {
		t.Fatal(err)
	}
	if err := json.Unmarshal([]byte(a.Body), into); err != nil {
		t.Fatal(err)
	}
}

// A Sandbox is one that the API has described.
type Sandbox struct {
	ID           string `json:"sandboxID"`
	AccessToken  string `json:"envdAccessToken"`
	TrafficToken string `json:"trafficAccessToken"`
	client       Client
}

// Create starts a sandbox.
func (c Client) Create(t testing.TB, settings string, headers ...string) Sandbox {
	t.Helper()
	box := Sandbox{client: c}
	c.Call(t, "POST /v2/sandboxes", settings, headers...).decode(t, http.StatusCreated, &box)
	return box
}

// List returns the first page of the tenant's sandboxes.
func (c Client) List(t testing.TB) (boxes []Sandbox) {
	t.Helper()
	c.Call(t, "GET /v2/sandboxes", "").decode(t, http.StatusOK, &boxes)
	for i := range boxes {
		boxes[i].client = c
	}
	return boxes
}

// Through returns the sandbox as another client reaches it.
func (s Sandbox) Through(client Client) Sandbox {
	s.client = client
	return s
}

// Kill ends the sandbox.
func (s Sandbox) Kill(t testing.TB) {
	t.Helper()
	if err := s.client.Call(t, "DELETE /sandboxes/"+s.ID, "").Want(http.StatusNoContent); err != nil {
		t.Error(err)
	}
}

// Open sends a request to the sandbox's commands and files. It uses the API's own
// host name, so that a kept connection serves it.
func (s Sandbox) Open(t testing.TB, line string, body io.Reader, headers ...string) (*http.Response, error) {
	return s.client.Open(t, "api", line, body, append(headers, "E2b-Sandbox-Id: "+s.ID, fmt.Sprint("E2b-Sandbox-Port: ", e2b.AgentPort), "X-Access-Token: "+s.AccessToken)...)
}

// Call is Open for a whole answer.
func (s Sandbox) Call(t testing.TB, line, body string, headers ...string) Answer {
	return answerOf(s.Open(t, line, strings.NewReader(body), headers...))
}

// Envelope frames a message of a streaming RPC.
func Envelope(message string) string {
	return string(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(message)))) + message
}

// A Command is the open stream of a command's events.
type Command struct {
	PID int
	io.ReadCloser
}

type event struct {
	Start *struct{ PID int }
	Data  struct{ Stdout, Stderr []byte }
	End   *struct{ ExitCode int }
}

func (c Command) next(t testing.TB) event {
	t.Helper()
	var envelope [5]byte
	if _, err := io.ReadFull(c, envelope[:]); err != nil {
		t.Fatal(err)
	}
	data, err := io.ReadAll(io.LimitReader(c, int64(binary.BigEndian.Uint32(envelope[1:]))))
	var message struct{ Event event }
	if err != nil || envelope[0] != 0 || json.Unmarshal(data, &message) != nil {
		t.Fatalf("the stream ended with %q: %v", data, err)
	}
	return message.Event
}

// Finish returns the command's output and exit code.
func (c Command) Finish(t testing.TB) (output string, code int) {
	t.Helper()
	defer c.Close()
	for {
		e := c.next(t)
		if output += string(e.Data.Stdout) + string(e.Data.Stderr); e.End != nil {
			_, _ = io.Copy(io.Discard, c)
			return output, e.End.ExitCode
		}
	}
}

// Stream makes a call of process.Process that answers with events.
func (s Sandbox) Stream(t testing.TB, method, message string) Command {
	t.Helper()
	response, err := s.Open(t, "POST /process.Process/"+method, strings.NewReader(Envelope(message)), "Content-Type: application/connect+json")
	if err != nil || response.StatusCode != http.StatusOK {
		t.Fatal(answerOf(response, err))
	}
	command := Command{ReadCloser: response.Body}
	command.PID = command.next(t).Start.PID
	return command
}

func shell(script string) string {
	return fmt.Sprintf(`{"process": {"cmd": "/bin/sh", "args": ["-c", %q]}, "stdin": false}`, script)
}

// Run runs a script, and returns its output.
func (s Sandbox) Run(t testing.TB, script string) string {
	t.Helper()
	output, _ := s.Stream(t, "Start", shell(script)).Finish(t)
	return output
}

// Start starts a script, disconnects, and returns its PID.
func (s Sandbox) Start(t testing.TB, script string) int {
	t.Helper()
	command := s.Stream(t, "Start", shell(script))
	defer command.Close()
	return command.PID
}

// Attach follows a command that has started.
func (s Sandbox) Attach(t testing.TB, pid int) Command {
	t.Helper()
	return s.Stream(t, "Connect", fmt.Sprintf(`{"process": {"pid": %d}}`, pid))
}

// Wait returns a command's exit code.
func (s Sandbox) Wait(t testing.TB, pid int) int {
	t.Helper()
	_, code := s.Attach(t, pid).Finish(t)
	return code
}
