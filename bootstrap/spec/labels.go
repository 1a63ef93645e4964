package spec

import (
	"errors"
	"fmt"
	"unicode/utf8"
)

// maxLabelBytes bounds the keys and values of one sandbox's labels together.
const maxLabelBytes = 16 << 10

// CheckLabels accepts the labels of a sandbox, which may be any text.
func CheckLabels(labels map[string]string) error {
	size := 0
	for key, value := range labels {
		if size += len(key) + len(value); key == "" {
			return errors.New("the key of a label cannot be empty")
		}
		if !utf8.ValidString(key) || !utf8.ValidString(value) {
			return fmt.Errorf("the label %q is not UTF-8 text", key)
		}
	}
	if size > maxLabelBytes {
		return fmt.Errorf("the labels have %d bytes in all, and the limit is %d", size, maxLabelBytes)
	}
	return nil
}
