package config

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// An object is the text of a JSON object, with the place of each member.
type object struct {
	text    []byte
	members []member
}

// A member runs from the start of its key to the end of its value.
type member struct {
	key               string
	start, value, end int
}

func parseObject(text []byte) (object, error) {
	if bytes.HasPrefix(text, []byte("\ufeff")) {
		return object{}, errors.New("it starts with a byte order mark: save it as UTF-8 without one")
	}
	if err := json.Unmarshal(text, new(json.RawMessage)); err != nil {
		return object{}, fmt.Errorf("not valid JSON: %w", err)
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	if token, _ := decoder.Token(); token != json.Delim('{') {
		return object{}, errors.New("not a JSON object")
	}
	o := object{text: text}
	for decoder.More() {
		start := int(decoder.InputOffset())
		token, err := decoder.Token()
		if err != nil {
			return object{}, err
		}
		key, _ := token.(string)
		if o.index(key) >= 0 {
			return object{}, fmt.Errorf("%q appears twice", key)
		}
		var value json.RawMessage
		if err := decoder.Decode(&value); err != nil {
			return object{}, err
		}
		end := int(decoder.InputOffset())
		o.members = append(o.members, member{key, start + bytes.IndexByte(text[start:], '"'), end - len(value), end})
	}
	return o, nil
}

func (o object) index(key string) int {
	return slices.IndexFunc(o.members, func(m member) bool { return m.key == key })
}

// get returns the text of a member's value, or nil.
func (o object) get(key string) []byte {
	i := o.index(key)
	if i < 0 {
		return nil
	}
	return o.text[o.members[i].value:o.members[i].end]
}

// set returns the text with a member replaced, or added last and laid out like
// the first. depth is the nesting of o, which an empty object does not show.
func (o object) set(key string, value []byte, depth int) []byte {
	if i := o.index(key); i >= 0 {
		return splice(o.text, o.members[i].value, o.members[i].end, string(value))
	}
	added := fmt.Sprintf("%q: %s", key, value)
	inside := bytes.IndexByte(o.text, '{') + 1
	if len(o.members) == 0 {
		line := "\n" + strings.Repeat("  ", depth)
		return splice(o.text, inside, bytes.LastIndexByte(o.text, '}'), line+"  "+added+line)
	}
	last := o.members[len(o.members)-1]
	return splice(o.text, last.end, last.end, ","+string(o.text[inside:o.members[0].start])+added)
}

// without returns the text less one of its members, undoing set.
func (o object) without(key string) []byte {
	switch i := o.index(key); {
	case len(o.members) == 1:
		return splice(o.text, bytes.IndexByte(o.text, '{')+1, bytes.LastIndexByte(o.text, '}'), "")
	case i == 0:
		return splice(o.text, o.members[0].start, o.members[1].start, "")
	default:
		return splice(o.text, o.members[i-1].end, o.members[i].end, "")
	}
}

func splice(text []byte, start, end int, replacement string) []byte {
	return slices.Concat(text[:start], []byte(replacement), text[end:])
}
