package wire

import (
	"encoding/json"
	"unicode/utf8"
)

// Text is a string that need not be UTF-8, such as a path. JSON would replace
// what is not, so such a text travels as an object that holds its bytes.
type Text string

type textBytes struct {
	Bytes []byte `json:"bytes"`
}

// IsUTF8 says whether the text travels as a plain string, as version 1 needs.
func (t Text) IsUTF8() bool { return utf8.ValidString(string(t)) }

// MarshalJSON implements json.Marshaler.
func (t Text) MarshalJSON() ([]byte, error) {
	if t.IsUTF8() {
		return json.Marshal(string(t))
	}
	return json.Marshal(textBytes{[]byte(t)})
}

// UnmarshalJSON implements json.Unmarshaler.
func (t *Text) UnmarshalJSON(data []byte) error {
	if data[0] != '{' {
		return json.Unmarshal(data, (*string)(t))
	}
	var raw textBytes
	err := json.Unmarshal(data, &raw)
	*t = Text(raw.Bytes)
	return err
}

// Strings always travel as bytes: arguments and variables need not be UTF-8.
type Strings []string

// MarshalJSON implements json.Marshaler.
func (s Strings) MarshalJSON() ([]byte, error) {
	raw := make([][]byte, len(s))
	for i, text := range s {
		raw[i] = []byte(text)
	}
	return json.Marshal(raw)
}

// UnmarshalJSON implements json.Unmarshaler.
func (s *Strings) UnmarshalJSON(data []byte) error {
	var raw [][]byte
	if err := json.Unmarshal(data, &raw); err != nil {
		return err
	}
	*s = make(Strings, len(raw))
	for i, text := range raw {
		(*s)[i] = string(text)
	}
	return nil
}
