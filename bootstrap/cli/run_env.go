//go:build linux

package cli

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/docker/cli/pkg/kvfile"
	"github.com/spf13/cobra"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/guest/wire"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/control"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

const (
	maxEnvFile = 1 << 20
	// maxVariable is the longest NAME=value that Linux passes to a program.
	maxVariable = 128<<10 - 1
)

// envFlags give variables to a command or a sandbox.
type envFlags struct {
	env      []string
	files    []string
	preamble bool
}

func (f *envFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringArrayVarP(&f.env, "env", "e", nil, "set a variable, or with no value pass on yours (`NAME[=VALUE]`, repeatable)")
	flags.StringArrayVar(&f.files, "env-file", nil, "set the variables in this `file`, or in standard input for - (repeatable)")
	flags.BoolVar(&f.preamble, "preamble", false, `take variables and secrets from the first line of input: {"env": {...}, "secrets": {...}}`)
}

// read returns the variables, later ones overriding earlier ones, and what is
// left of standard input. It adds the preamble's secrets to the task.
func (f *envFlags) read(request control.Request, task *control.Task) (env []string, stdin io.Reader, err error) {
	stdin = os.Stdin
	if f.preamble {
		buffered := bufio.NewReader(os.Stdin)
		if env, err = readPreamble(buffered, request, task); err != nil {
			return nil, nil, misuse(fmt.Errorf("--preamble: %w", err))
		}
		stdin = buffered
	}
	for _, name := range f.files {
		entries, err := readEnvFile(name, stdin)
		if err != nil {
			return nil, nil, misuse(fmt.Errorf("--env-file %s: %w", name, err))
		}
		env = append(env, entries...)
	}
	for _, flag := range f.env {
		name, value, set := strings.Cut(flag, "=")
		if err := spec.CheckEnvName(name); err != nil {
			return nil, nil, misuse(fmt.Errorf("--env: %w", err))
		}
		if !set {
			if value, set = os.LookupEnv(name); !set {
				return nil, nil, misuse(fmt.Errorf("--env %s has no value, and you have no such variable to pass on", name))
			}
		}
		env = append(env, name+"="+value)
	}
	if size := len(strings.Join(env, " ")); size > maxEnvFile {
		return nil, nil, misuse(fmt.Errorf("the variables take %d bytes, and the limit is %d: pass large values with --secret or cp", size, maxEnvFile))
	}
	return env, stdin, nil
}

// readEnvFile reads the format of docker's --env-file. Its errors give a line's
// number and never its text, which may be part of a secret.
func readEnvFile(name string, stdin io.Reader) (env []string, err error) {
	source := stdin
	if name != "-" {
		file, err := os.Open(name)
		if err != nil {
			return nil, withoutPath(err)
		}
		defer file.Close()
		source = file
	}
	text, err := spec.ReadText(source, maxEnvFile)
	if err != nil {
		return nil, withoutPath(err)
	}
	for i, line := range strings.Split(text, "\n") {
		unset := false
		entries, err := kvfile.ParseFromReader(strings.NewReader(line), func(name string) (string, bool) {
			value, set := os.LookupEnv(name)
			unset = !set
			return value, set
		})
		switch {
		case strings.ContainsAny(line, "\x00\uFFFD") && len(entries) > 0, strings.Contains(line, "\x00"):
			return nil, fmt.Errorf("line %d is not text: save the file as UTF-8", i+1)
		case strings.Contains(strings.TrimRight(line, "\r"), "\r"):
			return nil, fmt.Errorf("line %d holds a carriage return: save the file with LF or CRLF line ends", i+1)
		case errors.Is(err, bufio.ErrTooLong):
			return nil, fmt.Errorf("line %d is longer than %d bytes: pass large values with --secret or cp", i+1, bufio.MaxScanTokenSize)
		case err != nil:
			return nil, fmt.Errorf(`line %d is not NAME=VALUE: write no "export", and no space before the "="`, i+1)
		case unset:
			return nil, fmt.Errorf(`line %d has no "=", and you have no such variable to pass on: a value cannot span lines`, i+1)
		}
		env = append(env, entries...)
	}
	return env, nil
}

func withoutPath(err error) error {
	if pathErr, ok := errors.AsType[*os.PathError](err); ok {
		return pathErr.Err
	}
	return err
}

// A preamble is one line of JSON ahead of a command's input. Over SSH, input is
// the only way in that the host's process list does not show.
type preamble struct {
	Env     map[string]string `json:"env"`
	Secrets map[string]string `json:"secrets"`
	// SecretsBase64 is for secrets that are not text.
	SecretsBase64 map[string][]byte `json:"secrets_base64"`
}

func readPreamble(stdin *bufio.Reader, request control.Request, task *control.Task) (env []string, err error) {
	p, err := decodePreamble(stdin)
	if err != nil {
		return nil, err
	}
	for _, name := range slices.Sorted(maps.Keys(p.Env)) {
		entry := name + "=" + p.Env[name]
		if err := spec.CheckEnvName(name); err != nil {
			return nil, err
		}
		if strings.Contains(entry, "\x00") || len(entry) > maxVariable {
			return nil, fmt.Errorf("the variable %q holds a NUL, or is longer than %d bytes: pass it as a secret", name, maxVariable)
		}
		env = append(env, entry)
	}
	if len(p.Secrets)+len(p.SecretsBase64) > 0 && request.Op != control.OpStart {
		return nil, errors.New("a sandbox gets its secrets when it starts: pass them to run or create")
	}
	for name, value := range p.Secrets {
		err = errors.Join(err, addSecret(task, wire.Secret{Name: name, Value: []byte(value)}))
	}
	for name, value := range p.SecretsBase64 {
		err = errors.Join(err, addSecret(task, wire.Secret{Name: name, Value: value}))
	}
	return env, err
}

func decodePreamble(stdin *bufio.Reader) (p preamble, err error) {
	var line []byte
	for err = bufio.ErrBufferFull; errors.Is(err, bufio.ErrBufferFull) && len(line) <= control.MaxMessage; {
		var part []byte
		part, err = stdin.ReadSlice('\n')
		line = append(line, part...)
	}
	if len(line) > control.MaxMessage {
		return p, fmt.Errorf("the first line of input is longer than %d bytes", control.MaxMessage)
	} else if err != nil && !errors.Is(err, io.EOF) {
		return p, err
	}
	decoder := json.NewDecoder(bytes.NewReader(bytes.TrimPrefix(line, []byte("\uFEFF"))))
	decoder.DisallowUnknownFields()
	if err = decoder.Decode(&p); err == nil && decoder.More() {
		err = errors.New("something follows the object")
	}
	if err != nil {
		return p, fmt.Errorf(`the first line of input must be one JSON object, as "jq -c" writes it, with "env", "secrets" or "secrets_base64": %w`, err)
	}
	return p, nil
}
