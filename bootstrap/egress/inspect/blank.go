//go:build linux

package inspect

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"errors"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
)

const (
	// minSecret keeps a value such as "1" from blanking bytes that only happen to match.
	minSecret = 8
	// minHeld is the shortest start of a secret that waits for the bytes after it. A
	// shorter one is sent on, or a stream would stall whenever a message ended in a
	// secret's first letter. The rest of that secret is still blanked.
	minHeld = 4
)

// secrets are the spellings in which a server is likely to send a credential
// back. Each is overwritten with as many stars, so lengths stay true.
type secrets [][]byte

func (s *secrets) add(value string) {
	for _, form := range []string{value, url.QueryEscape(value), strings.ReplaceAll(value, "/", `\/`)} {
		if len(value) >= minSecret && !slices.ContainsFunc(*s, func(known []byte) bool { return string(known) == form }) {
			*s = append(*s, []byte(form))
		}
	}
}

func (s *secrets) addCredential(secret Secret) {
	if s.add(secret.Value); secret.BasicUser != nil && secret.Value != "" {
		s.addHeader(secret.Field(secret.Value))
	}
}

// addHeader treats the last word of a header's value as the secret.
func (s *secrets) addHeader(name, content string) {
	if name == "User-Agent" || name == "Content-Type" || strings.HasPrefix(name, "Accept") {
		return
	}
	s.add(content[strings.LastIndexByte(content, ' ')+1:])
	if encoded, basic := strings.CutPrefix(content, "Basic "); basic {
		decoded, _ := base64.StdEncoding.DecodeString(encoded)
		_, password, _ := strings.Cut(string(decoded), ":")
		s.add(password)
	}
}

func (s secrets) blank(data []byte) {
	for _, secret := range s {
		for rest := data; ; {
			i := bytes.Index(rest, secret)
			if i < 0 {
				break
			}
			copy(rest[i:], bytes.Repeat([]byte{'*'}, len(secret)))
			rest = rest[i+len(secret):]
		}
	}
}

func (s secrets) blankText(text string) string {
	data := []byte(text)
	s.blank(data)
	return string(data)
}

func (s secrets) blankHeader(header http.Header) {
	if len(s) == 0 {
		return
	}
	for _, values := range header {
		for i, value := range values {
			values[i] = s.blankText(value)
		}
	}
}

// unfinished returns the length of the longest suffix of data that is a proper prefix of a secret.
func (s secrets) unfinished(data []byte) (longest int) {
	for _, secret := range s {
		for n := min(len(data), len(secret)-1); n > longest; n-- {
			if end := data[len(data)-n:]; end[0] == secret[0] && bytes.HasPrefix(secret, end) {
				longest = n
			}
		}
	}
	return longest
}

// askForPlainText removes what would let a secret come back compressed, or in
// pieces. A server may always ignore these headers, so clients cope.
func askForPlainText(header http.Header) {
	header.Set("Accept-Encoding", "identity")
	for _, name := range []string{"Range", "If-Range", "Request-Range", "Sec-Websocket-Extensions"} {
		header.Del(name)
	}
	if header.Get("Grpc-Accept-Encoding") != "" {
		header.Set("Grpc-Accept-Encoding", "identity")
	}
}

func (s secrets) blankResponse(response *http.Response) error {
	if len(s) == 0 {
		return nil
	}
	response.Header.Del("Accept-Ranges")
	body := &blanker{from: response.Body, secrets: s}
	if socket, upgraded := response.Body.(io.ReadWriteCloser); upgraded {
		// This answer does not pass through headerBlanker, and keeps its status line.
		s.blankHeader(response.Header)
		response.Status = s.blankText(response.Status)
		response.Body = struct {
			io.Reader
			io.WriteCloser
		}{body, socket}
		return nil
	}
	hasBody := response.ContentLength != 0 && response.Request.Method != http.MethodHead && response.StatusCode != http.StatusNotModified
	switch encoding := strings.ToLower(strings.Join(response.Header.Values("Content-Encoding"), ",")); {
	case !hasBody || encoding == "" || encoding == "identity":
	case encoding == "gzip":
		unpacked, err := gzip.NewReader(response.Body)
		if err != nil {
			return err
		}
		body.from, response.ContentLength = unpacked, -1
		response.Header.Del("Content-Encoding")
		response.Header.Del("Content-Length")
	default:
		return errors.New("it was asked not to compress its answer, and used an encoding that cannot be checked for credentials")
	}
	response.Body = struct {
		io.Reader
		io.Closer
	}{body, response.Body}
	return nil
}

// blanker blanks a stream, across the borders of its reads.
type blanker struct {
	from    io.Reader
	secrets secrets
	// carried is the end of the last read, if that may start a secret. It has
	// already been returned up to released.
	carried  []byte
	released int
	// ready is what a short p had no room for.
	ready []byte
	err   error
}

func (b *blanker) Read(p []byte) (int, error) {
	for len(b.ready) == 0 && b.err == nil && len(p) > 0 {
		var n int
		n, b.err = b.from.Read(p)
		window := p[:n]
		if len(b.carried) > 0 {
			window = append(b.carried, window...)
		}
		b.secrets.blank(window)
		open, end := b.secrets.unfinished(window), len(window)
		if open >= minHeld && b.err != io.EOF { //nolint:errorlint // a reader returns it bare
			end = max(end-open, b.released)
		}
		inPlace := len(b.carried) == 0
		b.ready = window[b.released:end]
		b.carried, b.released = bytes.Clone(window[len(window)-open:]), end-(len(window)-open)
		if n = len(b.ready); inPlace && n > 0 {
			b.ready = nil
			return n, nil
		}
	}
	n := copy(p, b.ready)
	if b.ready = b.ready[n:]; n > 0 {
		return n, nil
	}
	return 0, b.err
}

// headerBlanker also sees the headers of interim responses, which ModifyResponse does not.
type headerBlanker struct {
	http.ResponseWriter
	secrets secrets
}

func (w headerBlanker) WriteHeader(status int) {
	header := w.Header()
	w.secrets.blankHeader(header)
	if _, typed := header["Content-Type"]; !typed && status >= http.StatusOK {
		header["Content-Type"] = nil // or net/http would guess one
	}
	w.ResponseWriter.WriteHeader(status)
}

func (w headerBlanker) Unwrap() http.ResponseWriter { return w.ResponseWriter }
