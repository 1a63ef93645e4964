//go:build linux

package relay

import (
	"bytes"
	"errors"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"
)

// request is the head of an HTTP/1 request. net/http cannot serve here: it
// reorders, respells, adds and drops headers, and refuses targets that servers
// accept. So the head passes as it was sent, and whatever two servers might
// frame differently is refused.
type request struct {
	// head is what goes to the server.
	head   []byte
	method string
	// host is the name that the server will go by, or "" if that is not certain.
	host    string
	length  int64
	chunked bool
	// upgrade says that the server may answer by leaving HTTP.
	upgrade bool
}

// parseRequest reads a head that ends with its empty line. It changes only what
// RFC 9112 lets a proxy mend, bare line feeds and folded lines, and takes out
// upgrades to protocols that could name other hosts unseen.
func parseRequest(head []byte) (*request, error) {
	lines := unfold(string(head))
	parts := strings.Split(lines[0], " ")
	if len(parts) != 3 || !httpguts.ValidHeaderFieldName(parts[0]) || parts[1] == "" || strings.ContainsFunc(parts[1], isControl) ||
		parts[2] != "HTTP/1.1" && parts[2] != "HTTP/1.0" {
		return nil, errors.New("the request line is malformed")
	}
	r := &request{method: parts[0], upgrade: parts[0] == http.MethodConnect}
	out := bytes.NewBuffer(make([]byte, 0, len(head)))
	out.WriteString(lines[0] + "\r\n")
	var hosts, lengths, codings []string
	for _, line := range lines[1:] {
		name, value, ok := parseField(line)
		switch {
		case !ok:
			return nil, errors.New("a header is malformed")
		case name == "host":
			hosts = append(hosts, value)
		case name == "content-length":
			lengths = append(lengths, value)
		case name == "transfer-encoding":
			codings = append(codings, value)
		case name == "upgrade" && carriesHosts(value):
			continue
		case name == "upgrade":
			r.upgrade = true
		}
		out.WriteString(line + "\r\n")
	}
	out.WriteString("\r\n")
	if len(hosts) > 1 {
		return nil, errors.New("it has more than one Host header")
	}
	r.head, r.host = out.Bytes(), hostOf(parts[0], parts[1], strings.Join(hosts, ""))
	return r, r.setFraming(slices.Compact(lengths), codings, parts[2])
}

func (r *request) setFraming(lengths, codings []string, version string) error {
	switch {
	case len(lengths)+len(codings) > 1:
		return errors.New("it gives its body's length more than once")
	case len(codings) == 1:
		if r.chunked = true; !strings.EqualFold(codings[0], "chunked") || version != "HTTP/1.1" {
			return errors.New("its Transfer-Encoding is not HTTP/1.1's chunked")
		}
	case len(lengths) == 1:
		length, err := strconv.ParseUint(lengths[0], 10, 63)
		if r.length = int64(length); err != nil {
			return errors.New("its Content-Length is not a number")
		}
	}
	return nil
}

// unfold splits a head into its lines, without the empty ones around them.
func unfold(head string) []string {
	var lines []string
	var current strings.Builder
	for line := range strings.Lines(strings.TrimLeft(head, "\r\n")) {
		line = strings.TrimSuffix(strings.TrimSuffix(line, "\n"), "\r")
		continues := len(lines) > 0 && (strings.HasPrefix(line, " ") || strings.HasPrefix(line, "\t"))
		if !continues && current.Len() > 0 {
			lines = append(lines, current.String())
			current.Reset()
		}
		current.WriteString(line)
	}
	if len(lines) == 0 {
		return []string{""}
	}
	return lines
}

// parseField returns a header's name in lower case, and its value.
func parseField(line string) (name, value string, ok bool) {
	name, value, ok = strings.Cut(line, ":")
	return strings.ToLower(name), strings.Trim(value, " \t"), ok && httpguts.ValidHeaderFieldName(name) && httpguts.ValidHeaderFieldValue(value)
}

func isControl(r rune) bool { return r < ' ' || r == 0x7f }

// carriesHosts reports whether an Upgrade header offers HTTP/2, SPDY or TLS.
func carriesHosts(protocols string) bool {
	protocols = strings.ToLower(protocols)
	return slices.ContainsFunc([]string{"h2", "http/", "spdy", "tls"}, func(name string) bool { return strings.Contains(protocols, name) })
}

// hostOf takes the port off the Host header. Some servers prefer a host in the
// target to the header and some do not, so the two must agree.
func hostOf(method, target, header string) string {
	withoutPort := func(authority string) string {
		if host, port, _ := strings.Cut(authority, ":"); strings.Trim(port, "0123456789") == "" {
			return host
		}
		return ""
	}
	host := withoutPort(header)
	if rest, absolute := strings.CutPrefix(target, "http://"); absolute {
		authority := rest[:strings.IndexAny(rest+"/", "/?")]
		if strings.EqualFold(withoutPort(authority), host) && method != http.MethodConnect {
			return host
		}
	} else if method != http.MethodConnect && (target[0] == '/' || target == "*") {
		return host
	}
	return ""
}

// chunkSize reads the line that starts a chunk.
func chunkSize(line []byte) (size int64, ok bool) {
	text, ended := strings.CutSuffix(string(line), "\r\n")
	digits, extension, _ := strings.Cut(text, ";")
	n, err := strconv.ParseUint(digits, 16, 62)
	// A quotation mark could hide the line's end from a server's parser.
	return int64(n), ended && err == nil && !strings.ContainsFunc(extension, func(r rune) bool { return isControl(r) || r == '"' })
}
