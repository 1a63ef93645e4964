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
	name        string
	secrets     []string
	credentials []string
	request     control.Request
}

func (f *startFlags) register(cmd *cobra.Command) {
	narrowFlags(cmd, &f.request)
	cmd.Flags().StringVar(&f.name, "name", "", "a `name` to use in place of the ID")
	cmd.Flags().StringArrayVar(&f.secrets, "secret", nil, "put a file in the sandbox's memory, as "+wire.SecretsDir+"/NAME (`NAME=FILE`, repeatable)")
	cmd.Flags().StringArrayVar(&f.credentials, "credential", nil, "have the gateway use this value of a credential for the sandbox, which never sees it (`NAME=FILE`, repeatable)")
}

func (f *startFlags) build(profile string) (control.Request, control.Task, error) {
	request := f.request
	request.Op, request.Target, request.Name = control.OpStart, profile, f.name
	var task control.Task
	if err := spec.CheckName(f.name); f.name != "" && err != nil {
		return request, task, misuse(fmt.Errorf("--name: %w", err))
	}
	for _, flag := range f.secrets {
		secret, err := readSecret(flag)
		if err != nil {
			return request, task, err
		}
		if err := addSecret(&task, secret); err != nil {
			return request, task, misuse(fmt.Errorf("--secret: %w", err))
		}
	}
	var err error
	task.Credentials, err = readCredentials(f.credentials)
	return request, task, err
}

func isSecretName(name string) bool {
	valid, _ := regexp.MatchString(`^\w[\w.-]{0,127}$`, name)
	return valid
}

func addSecret(task *control.Task, secret wire.Secret) error {
	switch {
	case !isSecretName(secret.Name):
		return errors.New("a secret's name takes letters, digits, '_', '.' and '-'")
	case len(secret.Value) > wire.MaxSecret:
		return fmt.Errorf("the secret %s is larger than %d bytes", secret.Name, wire.MaxSecret)
	case slices.ContainsFunc(task.Secrets, func(other wire.Secret) bool { return other.Name == secret.Name }):
		return fmt.Errorf("%s is given twice", secret.Name)
	}
	task.Secrets = append(task.Secrets, secret)
	return nil
}

// readSecret never quotes what follows the name, in case that is the secret
// itself and not a path.
func readSecret(flag string) (wire.Secret, error) {
	name, path, _ := strings.Cut(flag, "=")
	if !isSecretName(name) || path == "" {
		return wire.Secret{}, misuse(errors.New("--secret takes NAME=FILE, with a name of letters, digits, '_', '.' and '-'"))
	}
	var value []byte
	err := readSecretFile(path, func(file io.Reader) (err error) {
		value, err = io.ReadAll(io.LimitReader(file, wire.MaxSecret+1))
		return err
	})
	if err != nil {
		return wire.Secret{}, fmt.Errorf("read the file of --secret %s: %w", name, err)
	}
	if len(value) > wire.MaxSecret {
		return wire.Secret{}, fmt.Errorf("the file of --secret %s is larger than %d bytes", name, wire.MaxSecret)
	}
	return wire.Secret{Name: name, Value: value}, nil
}

// readSecretFile leaves the path out of its errors.
func readSecretFile(path string, read func(io.Reader) error) error {
	// A shell leaves a tilde alone in the middle of a word.
	if rest, ok := strings.CutPrefix(path, "~/"); ok && os.Getenv("HOME") != "" {
		path = filepath.Join(os.Getenv("HOME"), rest)
	}
	file, err := os.Open(path)
	if err == nil {
		defer file.Close()
		err = read(file)
	}
	return withoutPath(err)
}

// processFlags belong to the commands that run a process.
type processFlags struct {
	envFlags
	resultFlags
	timeout  time.Duration
	workdir  string
	user     string
	terminal bool
}

func (f *processFlags) register(cmd *cobra.Command) {
	f.envFlags.register(cmd)
	f.resultFlags.register(cmd)
	timeoutFlag(cmd, &f.timeout, "kill the command after")
	flags := cmd.Flags()
	flags.StringVarP(&f.workdir, "workdir", "w", "", "the `directory` to run in")
	flags.StringVarP(&f.user, "user", "u", "", "run as this `USER[:GROUP]`, if the profile has allow_root")
	flags.BoolVarP(&f.terminal, "tty", "t", false, "give the command a terminal")
	flags.BoolP("interactive", "i", true, "ignored: input is always forwarded")
	_ = flags.MarkHidden("interactive") // accepted because people type -it from habit
}

func timeoutFlag(cmd *cobra.Command, timeout *time.Duration, effect string) {
	cmd.Flags().Func("timeout", effect+" this `duration`, such as 90s", func(text string) (err error) {
		*timeout, err = spec.ParseDuration(text)
		return err
	})
}

// fill makes the task one that runs args, and returns the command's input.
func (f *processFlags) fill(request control.Request, task *control.Task, args []string) (io.Reader, error) {
	if err := spec.CheckUser(f.user); f.user != "" && err != nil {
		return nil, misuse(fmt.Errorf("--user: %w", err))
	}
	env, stdin, err := f.read(request, task)
	command := &wire.Command{Args: args, Env: env, Dir: wire.Text(f.workdir), User: f.user}
	if f.terminal {
		command.Terminal = terminalSize()
		if name := os.Getenv("TERM"); name != "" {
			command.Env = slices.Insert(command.Env, 0, "TERM="+name)
		}
	}
	task.Kind, task.Command, task.Timeout = control.TaskRun, command, f.timeout
	return stdin, err
}

// resultFlags belong to the commands that end as a process in a sandbox does.
type resultFlags struct{ resultFile string }

func (f *resultFlags) register(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.resultFile, "result-file", "", "write how the command ended to this `file`, as JSON")
}

// conclude turns the end of a process into the result file and the exit code.
// The file is opened first, so that a bad path costs no run and an old result
// is never taken for this one.
func (f *resultFlags) conclude(run func() (*control.Result, error)) error {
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
		return exitFor(result)
	case result.ExitCode == 0:
		return nil
	case slices.ContainsFunc(result.LimitsHit, func(limit string) bool { return limit != control.LimitCPU }):
		return &exitError{code: result.ExitCode, err: fmt.Errorf("the command failed after it hit a limit: %s", strings.Join(result.LimitsHit, ", "))}
	case result.Hint != "":
		return &exitError{code: result.ExitCode, err: errors.New(result.Hint)}
	default:
		return &exitError{code: result.ExitCode}
	}
}

func misuse(err error) error { return &exitError{code: exitUsage, err: err} }
