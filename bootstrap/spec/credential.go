package spec

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/net/http/httpguts"
)

// Credential says how the gateway adds a secret to a request. The secret itself
// travels in a Change's Secrets.
type Credential struct {
	// Header and Prefix go before the value. With no Header, it is a bearer token.
	Header string `json:"header,omitempty"`
	Prefix string `json:"prefix,omitempty"`
	// BasicUser makes the value the password of Basic authentication.
	BasicUser *string `json:"basic_user,omitempty"`
	// Env names a variable that sandboxes get, holding a placeholder.
	Env string `json:"env,omitempty"`
	// Version changes with the value. It is empty if each sandbox brings its own.
	Version string `json:"version,omitempty"`
}

// Field returns the header that carries a value.
func (c Credential) Field(value string) (name, content string) {
	switch {
	case c.BasicUser != nil:
		return "Authorization", "Basic " + base64.StdEncoding.EncodeToString([]byte(*c.BasicUser+":"+value))
	case c.Header == "":
		return "Authorization", cmp.Or(c.Prefix, "Bearer ") + value
	}
	return http.CanonicalHeaderKey(c.Header), c.Prefix + value
}

// OwnCredentials are the secrets that one sandbox brings. They are never stored.
type OwnCredentials struct {
	// Values are by the name of a credential, and take the place of its value.
	Values map[string]string `json:"values,omitempty"`
	// Headers are by domain, then by header. They are set on every request to that
	// domain which the policy's requests allow.
	Headers map[string]map[string]string `json:"headers,omitzero"`
}

// IsZero reports whether the sandbox brings nothing.
func (o OwnCredentials) IsZero() bool { return len(o.Values)+len(o.Headers) == 0 }

// With returns o after an update. Values replace those of the same name. Headers,
// unless they are nil, replace all header rules.
func (o OwnCredentials) With(update OwnCredentials) OwnCredentials {
	values := map[string]string{}
	maps.Copy(values, o.Values)
	maps.Copy(values, update.Values)
	if o.Values = values; update.Headers != nil {
		o.Headers = update.Headers
	}
	return o
}

// MaxCredential is the longest value, in bytes. Few servers take a longer header.
const MaxCredential = 16 << 10

// ParseCredentialValue drops the white space and byte order mark around a pasted
// value. Its errors never quote the value.
func ParseCredentialValue(text string) (string, error) {
	value := strings.TrimSpace(strings.TrimPrefix(text, "\ufeff"))
	switch {
	case value == "":
		return "", errors.New("the value is empty")
	case len(value) > MaxCredential:
		return "", fmt.Errorf("the value is longer than %d bytes, which servers do not take in a header", MaxCredential)
	case strings.ContainsAny(value, "\r\n"):
		return "", errors.New("the value has a line break inside, which would split the header: give one line, such as the output of `base64 -w0`")
	case !utf8.ValidString(value) || strings.ContainsFunc(value, func(r rune) bool { return r == utf8.RuneError || !unicode.IsPrint(r) }):
		return "", errors.New("the value holds an invisible character, or is not UTF-8: copy it again as plain text")
	}
	return value, nil
}

// transportHeaders frame or route a request, so no credential may take their place.
var transportHeaders = []string{
	"Host", "Connection", "Content-Length", "Transfer-Encoding", "Te", "Trailer", "Upgrade", "Keep-Alive", "Expect",
	"Proxy-Connection", "Accept-Encoding", "Range", "Forwarded", "Sec-Websocket-Extensions",
}

// OverrideHeaders make some servers act on another method, path or host than the request's own.
var OverrideHeaders = []string{
	"X-Http-Method-Override", "X-Http-Method", "X-Method-Override",
	"X-Original-Url", "X-Original-Uri", "X-Rewrite-Url", "X-Forwarded-Uri", "X-Forwarded-Prefix", "X-Forwarded-Host", "X-Original-Host", "X-Host",
}

// ParseHeaderName reads the name of a header that the gateway is to set.
func ParseHeaderName(text string) (string, error) {
	name := http.CanonicalHeaderKey(strings.TrimSpace(text))
	switch folded := FoldHeader(name); {
	case !httpguts.ValidHeaderFieldName(name):
		// The text is not quoted, since a whole header with its secret is the likely slip.
		return "", errors.New(`this is not the name of a header: write only the name, such as "X-Api-Key", with no colon`)
	case slices.Contains(transportHeaders, folded) || slices.Contains(OverrideHeaders, folded):
		return "", fmt.Errorf("%s decides how or where a request is sent, so it cannot carry a credential", name)
	}
	return name, nil
}

// FoldHeader gives one spelling to the names that a server may take for the same header.
// CGI and the interfaces modelled on it do not tell '_' from '-'.
func FoldHeader(name string) string {
	return http.CanonicalHeaderKey(strings.ReplaceAll(name, "_", "-"))
}

var variablePattern = regexp.MustCompile(`^[A-Za-z_]\w*$`)

// CheckVariableName accepts the name of an environment variable, and does not quote what it refuses.
func CheckVariableName(name string) error {
	if !variablePattern.MatchString(name) {
		return errors.New(`this is not the name of a variable: use letters, digits and '_', as in "GIT_TOKEN"`)
	}
	return nil
}

// ReadCredentialValue is ParseCredentialValue for a file.
func ReadCredentialValue(r io.Reader) (string, error) {
	const roomForWhiteSpace = 1024
	text, err := ReadText(r, MaxCredential+roomForWhiteSpace)
	if err != nil {
		return "", err
	}
	return ParseCredentialValue(text)
}

// OutputCredentials lists in a policy's record the credentials that it uses, with spaces between.
const OutputCredentials = "credentials"
