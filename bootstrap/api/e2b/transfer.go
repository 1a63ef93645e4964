//go:build linux

package e2b

import (
	"cmp"
	"compress/gzip"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"mime"
	"mime/multipart"
	"net/http"
	"net/url"
	"path"
	"strconv"
	"strings"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/guest/wire"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/control"
)

const (
	metadataHeader = "X-Metadata-"
	// maxParts bounds the files of one upload, whose descriptions are held until its end.
	maxParts = 10000
)

var errNoPath = &failure{http.StatusBadRequest, "the path is empty"}

// signature reads a signed URL. The SDK has hashed the path, the operation, the
// user, the access token and the expiry, and only the daemon knows the token.
func signature(query url.Values, operation string, now time.Time) (*control.Auth, error) {
	encoded, signed := strings.CutPrefix(query.Get("signature"), "v1_")
	digest, err := base64.RawStdEncoding.DecodeString(encoded)
	if !signed || err != nil {
		return nil, failf(http.StatusUnauthorized, "the request has neither %s nor a valid signature", accessHeader)
	}
	auth := &control.Auth{Kind: control.AuthSignature, Secret: hex.EncodeToString(digest),
		Before: fmt.Sprintf("%s:%s:%s:", query.Get("path"), operation, query.Get("username"))}
	if text := query.Get("signature_expiration"); text != "" {
		if expiry, err := strconv.ParseInt(text, 10, 64); err != nil || expiry < now.Unix() {
			return nil, failf(http.StatusUnauthorized, "signature is already expired")
		}
		auth.After = ":" + text
	}
	return auth, nil
}

func download(c *call) error {
	name := c.r.URL.Query().Get("path")
	if name == "" {
		return errNoPath
	}
	_, content, err := c.files().Read(c.ctx, name, 0)
	if err != nil {
		return err
	}
	defer content.Close()
	// The file is the workload's, so no browser may show it under this origin. It has
	// no Content-Length, because a file may grow, and those of /proc claim to be empty.
	header := c.w.Header()
	header.Set("Content-Type", "application/octet-stream")
	header.Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": path.Base(name)}))
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Content-Security-Policy", "sandbox")
	header.Set("Cache-Control", "no-store")
	if _, err := io.CopyBuffer(c.w, content, make([]byte, wire.MaxChunk)); err != nil {
		panic(http.ErrAbortHandler) // the client must not take part of the file for the whole
	}
	return nil
}

type written struct {
	Name     string            `json:"name"`
	Type     string            `json:"type"`
	Path     string            `json:"path"`
	Metadata map[string]string `json:"metadata,omitempty"`
}

// upload takes one file as the body, or any number as a form, and holds none in memory.
func upload(c *call) error {
	body, name := c.body(), c.r.URL.Query().Get("path")
	switch encoding := c.r.Header.Get("Content-Encoding"); encoding {
	case "", "identity":
	case "gzip":
		var err error
		if body, err = gzip.NewReader(body); err != nil {
			return failf(http.StatusBadRequest, "the body is not gzip: %v", err)
		}
	default:
		return failf(http.StatusUnsupportedMediaType, "the only Content-Encoding is gzip")
	}
	kind, parameters, _ := mime.ParseMediaType(c.r.Header.Get("Content-Type"))
	if kind != "multipart/form-data" {
		file, err := c.write(name, body)
		if err != nil {
			return err
		}
		return c.answer(http.StatusOK, []written{file})
	}
	files := []written{}
	for form := multipart.NewReader(body, parameters["boundary"]); ; {
		part, err := form.NextRawPart()
		switch {
		case err == io.EOF: //nolint:errorlint // a form that is cut short wraps EOF
			return c.answer(http.StatusOK, files)
		case err != nil:
			return failf(http.StatusBadRequest, "read the form: %v", err)
		case len(files) == maxParts || len(files) == 1 && name != "":
			return failf(http.StatusBadRequest, "an upload takes one file with a path, or up to %d without", maxParts)
		case part.FormName() != "file":
			continue
		}
		// Part.FileName would drop the directories.
		_, disposition, _ := mime.ParseMediaType(part.Header.Get("Content-Disposition"))
		file, err := c.write(cmp.Or(name, disposition["filename"]), part)
		if err != nil {
			return err
		}
		files = append(files, file)
	}
}

func (c *call) write(name string, content io.Reader) (written, error) {
	if name == "" {
		return written{}, errNoPath
	}
	attributes := map[string]string{}
	for header := range c.r.Header {
		if key, ok := strings.CutPrefix(header, metadataHeader); ok {
			attributes[metadataPrefix+strings.ToLower(key)] = c.r.Header.Get(header)
		}
	}
	file, err := c.files().Write(c.ctx, name, clientReader{content}, &wire.Attributes{Prefix: metadataPrefix, Values: attributes})
	e := entryOf(file)
	return written{Name: e.Name, Type: "file", Path: e.Path, Metadata: e.Metadata}, err
}

// clientReader marks its errors as the client's.
type clientReader struct{ io.Reader }

func (r clientReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = failf(http.StatusBadRequest, "read the upload: %v", err)
	}
	return n, err
}
