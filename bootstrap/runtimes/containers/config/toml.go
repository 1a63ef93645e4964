package config

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"github.com/pelletier/go-toml/v2/unstable"
)

// notice heads every table that we add, and is removed with the table.
const notice = "# Managed by sandfleet."

// A table is a decoded TOML table.
type table map[string]any

func parseTable(data []byte) (table, error) {
	var root table
	err := toml.Unmarshal(data, &root)
	if located, ok := errors.AsType[*toml.DecodeError](err); ok {
		line, _ := located.Position()
		return nil, fmt.Errorf("not valid TOML: line %d: %w", line, err)
	} else if err != nil {
		return nil, fmt.Errorf("not valid TOML: %w", err)
	}
	return root, nil
}

// at returns the table at a path below t, or nil.
func (t table) at(path ...string) table {
	for _, key := range path {
		t, _ = t[key].(map[string]any)
	}
	return t
}

// A statement is a comment, a table's header or a key with its value. It runs
// from the start of its first line to the end of its last.
type statement struct {
	start, end int
	// path is the whole key, and nil for a comment.
	path []string
}

// statements splits valid TOML.
func statements(data []byte) []statement {
	var all []statement
	var header []string
	parser := unstable.Parser{KeepComments: true}
	parser.Reset(data)
	for parser.NextExpression() {
		node := parser.Expression()
		offset := node.Raw.Offset
		var path []string
		if node.Kind != unstable.Comment {
			for parts := node.Key(); parts.Next(); {
				offset = parts.Node().Raw.Offset
				path = append(path, string(parts.Node().Data))
			}
			if node.Kind == unstable.KeyValue {
				path = slices.Concat(header, path)
			} else {
				header = path
			}
		}
		all = append(all, statement{start: bytes.LastIndexByte(data[:offset], '\n') + 1, path: path})
	}
	next := len(data)
	for i := len(all) - 1; i >= 0; i-- {
		end := len(bytes.TrimRight(data[:next], " \t\r\n"))
		if newline := bytes.IndexByte(data[end:next], '\n'); newline >= 0 {
			end += newline + 1
		}
		all[i].end, next = end, all[i].start
	}
	return all
}

// appendTable adds a table at the end, where it cannot capture others' keys.
func appendTable(data []byte, text string) []byte {
	return slices.Concat(data, []byte("\n"+notice+"\n"+text))
}

// noticed reports whether the table at path was added by appendTable.
func noticed(data []byte, path []string) bool {
	all := statements(data)
	i := slices.IndexFunc(all, func(s statement) bool { return slices.Equal(s.path, path) })
	return i > 0 && isNotice(data, all[i-1])
}

func isNotice(data []byte, s statement) bool {
	return strings.TrimSpace(string(data[s.start:s.end])) == notice
}

// removeTable takes out every statement at or below path, undoing appendTable.
func removeTable(data []byte, path []string) []byte {
	all := statements(data)
	for i, s := range slices.Backward(all) {
		if len(s.path) < len(path) || !slices.Equal(s.path[:len(path)], path) {
			continue
		}
		if i > 0 && isNotice(data, all[i-1]) {
			s.start = all[i-1].start
			lineEnd := "\n"
			if bytes.HasSuffix(data[:s.start], []byte("\r\n")) { // an editor has converted the file since
				lineEnd = "\r\n"
			}
			if before := data[:s.start]; bytes.HasSuffix(before, []byte("\n"+lineEnd)) || (s.end == len(data) && len(before) > 0) {
				s.start -= len(lineEnd)
			}
		}
		data = splice(data, s.start, s.end, "")
	}
	return data
}
