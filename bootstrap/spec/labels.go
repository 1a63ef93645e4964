package spec

import (
	"encoding/json"
	"errors"
	"fmt"
	"unicode/utf8"
)

// maxLabelBytes bounds one sandbox's labels, as JSON, which is how they travel
// in a list of all the sandboxes of a host.
const maxLabelBytes = 16 << 10

// CheckLabels accepts the labels of a sandbox, which may be any text.
func CheckLabels(labels map[string]string) error {
	for key, value := range labels {
		if key == "" {
			return errors.New("the key of a label cannot be empty")
		}
		if !utf8.ValidString(key) || !utf8.ValidString(value) {
			return fmt.Errorf("the label %q is not UTF-8 text", key)
		}
	}
	if encoded, _ := json.Marshal(labels); len(encoded) > maxLabelBytes { // strings always encode
		return fmt.Errorf("the labels take %d bytes as JSON, and the limit is %d", len(encoded), maxLabelBytes)
	}
	return nil
}
