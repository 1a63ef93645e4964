//go:build linux

package cli

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/guest/wire"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/control"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// startFlags belong to the commands that start a sandbox.
type startFlags struct {
	name    string
	secrets []string
	request control.Request
}

func (f *startFlags) register(cmd *cobra.Command) {
	narrowFlags(cmd, &f.request)
	cmd.Flags().StringVar(&f.name, "name", "", "a `name` to use in place of the ID")
	cmd.Flags().StringArrayVar(&f.secrets, "secret", nil, "put a file in the sandbox's memory as "+wire.SecretsDir+"/NAME (`NAME=FILE`, repeatable)")
}

func (f *startFlags) build(profile string) (control.Request, control.Task, error) {
	request := f.request
	request.Op, request.Target, request.Name = control.OpStart, profile, f.name
	var task control.Task
	if err := spec.CheckName(f.name); f.name != "" && err != nil {
		return request, task, misuse(fmt.Errorf("--name: %w", err))
	}
	seen := map[string]bool{}
	for _, flag := range f.secrets {
		secret, err := readSecret(flag)
		if err != nil {
			return request, task, err
		}
		if seen[secret.Name] {
			return request, task, misuse(fmt.Errorf("--secret %s is given twice", secret.Name))
		}
		seen[secret.Name] = true
		task.Secrets = append(task.Secrets, secret)
	}
	return request, task, nil
}

// readSecret never quotes what follows the name, in case that is the secret
// itself and not a path.
func readSecret(flag string) (wire.Secret, error) {
	name, path, _ := strings.Cut(flag, "=")
	if valid, _ := regexp.MatchString(`^\w[\w.-]{0,127}$`, name); !valid || path == "" {
		return wire.Secret{}, misuse(errors.New("--secret takes NAME=FILE, with a name of letters, digits, '_', '.' and '-'"))
	}
	// A shell leaves a tilde alone in the middle of a word.
	if rest, ok := strings.CutPrefix(path, "~/"); ok && os.Getenv("HOME") != "" {
		path = filepath.Join(os.Getenv("HOME"), rest)
	}
	var value []byte
	file, err := os.Open(path)
	if err == nil {
		defer file.Close()
		value, err = io.ReadAll(io.LimitReader(file, wire.MaxSecret+1))
	}
	if pathErr, ok := errors.AsType[*os.PathError](err); ok {
		err = pathErr.Err
	}
	if err != nil {
		return wire.Secret{}, fmt.Errorf("read the file of --secret %s: %w", name, err)
	}
	if len(value) > wire.MaxSecret {
		return wire.Secret{}, fmt.Errorf("the file of --secret %s is larger than %d bytes", name, wire.MaxSecret)
	}
	return wire.Secret{Name: name, Value: value}, nil
}

// processFlags belong to the commands that run a process.
type processFlags struct {
	timeout    time.Duration
	env        []string
	workdir    string
	terminal   bool
	resultFile string
}

func (f *processFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.Func("timeout", "kill the command after this `duration`, such as 90s", func(text string) (err error) {
		f.timeout, err = spec.ParseDuration(text)
		return err
	})
	flags.StringArrayVarP(&f.env, "env", "e", nil, "set a variable, or with no value pass on yours (`NAME[=VALUE]`, repeatable)")
	flags.StringVarP(&f.workdir, "workdir", "w", "", "the `directory` to run in")
	flags.BoolVarP(&f.terminal, "tty", "t", false, "give the command a terminal")
	flags.BoolP("interactive", "i", true, "ignored: input is always forwarded")
	_ = flags.MarkHidden("interactive") // accepted because fingers type -it
	flags.StringVar(&f.resultFile, "result-file", "", "write how the command ended to this `file`, as JSON")
}

func (f *processFlags) command(args []string) (*wire.Command, error) {
	command := &wire.Command{Args: args, Dir: wire.Text(f.workdir)}
	if name := os.Getenv("TERM"); f.terminal && name != "" {
		command.Env = append(command.Env, "TERM="+name)
	}
	for _, flag := range f.env {
		name, value, set := strings.Cut(flag, "=")
		if err := spec.CheckEnvName(name); err != nil {
			return nil, misuse(fmt.Errorf("--env: %w", err))
		}
		if !set {
			if value, set = os.LookupEnv(name); !set {
				return nil, misuse(fmt.Errorf("--env %s has no value, and you have no such variable to pass on", name))
			}
		}
		command.Env = append(command.Env, name+"="+value)
	}
	return command, nil
}

// conclude turns the end of a process into the result file and the exit code.
// The file is opened first, so that a bad path costs no run and an old result
// is never taken for this one.
func (f *processFlags) conclude(run func() (*control.Result, error)) error {
	var file *os.File
	if f.resultFile != "" {
		var err error
		if file, err = os.Create(f.resultFile); err != nil {
			return exitFor(fmt.Errorf("--result-file: %w", err))
		}
	}
	result, err := run()
	if err != nil {
		result = control.ResultOf(err)
		if exit, ok := errors.AsType[*exitError](err); ok {
			result.ExitCode = exit.code
		}
	}
	if file != nil {
		if err := errors.Join(printJSON(file, result), file.Close()); err != nil {
			return exitFor(fmt.Errorf("--result-file: %w", err))
		}
	}
	switch {
	case result.Message != "":
		return &exitError{code: result.ExitCode, err: result}
	case result.ExitCode == 0:
		return nil
	case slices.ContainsFunc(result.LimitsHit, func(limit string) bool { return limit != control.LimitCPU }):
		return &exitError{code: result.ExitCode, err: fmt.Errorf("the command failed after it hit a limit: %s", strings.Join(result.LimitsHit, ", "))}
	default:
		return &exitError{code: result.ExitCode}
	}
}

func misuse(err error) error { return &exitError{code: exitUsage, err: err} }
