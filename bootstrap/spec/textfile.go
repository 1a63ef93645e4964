package spec

import (
	"fmt"
	"io"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// ReadText reads text as editors save it: UTF-8, or UTF-16 with a byte order
// mark. Bytes that are neither become U+FFFD. It refuses more than limit bytes.
func ReadText(r io.Reader, limit int) (string, error) {
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(r, unicode.BOMOverride(unicode.UTF8.NewDecoder())), int64(limit)+1))
	if err == nil && len(text) > limit {
		return "", fmt.Errorf("it is longer than %d bytes", limit)
	}
	return string(text), err
}
