// Command server is a minimal MCP server on stdio. Its one tool runs any shell
// command, which is reasonable only inside a sandbox.
package main

import (
	"encoding/json"
	"errors"
	"io"
	"log"
	"os"
	"os/exec"
)

type object = map[string]any

type request struct {
	ID     json.RawMessage `json:"id"`
	Method string          `json:"method"`
	Params struct {
		Name      string `json:"name"`
		Arguments struct {
			Command string `json:"command"`
		} `json:"arguments"`
	} `json:"params"`
}

func main() {
	in, out := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	for {
		var r request
		if err := in.Decode(&r); errors.Is(err, io.EOF) {
			return
		} else if err != nil {
			log.Fatal(err)
		}
		if r.ID == nil { // a notification has no answer
			continue
		}
		field, value := answer(r)
		if err := out.Encode(object{"jsonrpc": "2.0", "id": r.ID, field: value}); err != nil {
			log.Fatal(err)
		}
	}
}

func answer(r request) (field string, value object) {
	switch {
	case r.Method == "initialize":
		return "result", object{
			"protocolVersion": "2025-06-18",
			"capabilities":    object{"tools": object{}},
			"serverInfo":      object{"name": "sandbox-shell", "version": "1.0.0"},
		}
	case r.Method == "ping":
		return "result", object{}
	case r.Method == "tools/list":
		return "result", object{"tools": []object{{
			"name":        "shell",
			"description": "Run a shell command in a private sandbox. Files last until the session ends.",
			"inputSchema": object{"type": "object", "properties": object{"command": object{"type": "string"}}, "required": []string{"command"}},
		}}}
	case r.Method == "tools/call" && r.Params.Name == "shell":
		output, err := exec.Command("sh", "-c", r.Params.Arguments.Command).CombinedOutput()
		return "result", object{"content": []object{{"type": "text", "text": string(output)}}, "isError": err != nil}
	case r.Method == "tools/call":
		return "error", object{"code": -32602, "message": "unknown tool"}
	default:
		return "error", object{"code": -32601, "message": "method not found"}
	}
}
