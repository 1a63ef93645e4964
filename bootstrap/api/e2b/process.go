//go:build linux

package e2b

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/guest/wire"
)

// The SDKs run every command with bash, which small images lack.
const bash, fallbackShell = "/bin/bash", "/bin/sh"

type processConfig struct {
	Program string            `json:"cmd"`
	Args    []string          `json:"args"`
	Env     map[string]string `json:"envs"`
	Dir     string            `json:"cwd,omitempty"`
}

type terminal struct {
	Size wire.Size `json:"size"`
}

type startRequest struct {
	Process  processConfig `json:"process"`
	Terminal *terminal     `json:"pty"`
	Tag      string        `json:"tag"`
	// Stdin is true if it is absent.
	Stdin *bool `json:"stdin"`
}

// processRequest is every request about a command that has started.
type processRequest struct {
	Process struct {
		PID int    `json:"pid"`
		Tag string `json:"tag"`
	} `json:"process"`
	Input    input     `json:"input"`
	Terminal *terminal `json:"pty"`
	// Signal is a name or a number.
	Signal any `json:"signal"`
}

func (r processRequest) selector() wire.Selector {
	return wire.Selector{PID: r.Process.PID, Tag: r.Process.Tag}
}

type processMessage struct {
	Event processEvent `json:"event"`
}

// A processEvent has one field set.
type processEvent struct {
	Start     *processStart `json:"start,omitempty"`
	Data      *processData  `json:"data,omitempty"`
	End       *processEnd   `json:"end,omitempty"`
	Keepalive *empty        `json:"keepalive,omitempty"`
}

type processStart struct {
	PID int `json:"pid"`
}

type processData struct {
	Stdout   []byte `json:"stdout,omitempty"`
	Stderr   []byte `json:"stderr,omitempty"`
	Terminal []byte `json:"pty,omitempty"`
}

type processEnd struct {
	Code   int    `json:"exitCode"`
	Exited bool   `json:"exited"`
	Status string `json:"status"`
	Error  string `json:"error,omitempty"`
}

func startCommand(c *call, request startRequest, out *stream) error {
	env, err := environment(request.Process.Env)
	if err != nil {
		return err
	}
	command := wire.Command{
		Args: append([]string{request.Process.Program}, request.Process.Args...), Env: env, Dir: wire.Text(request.Process.Dir), User: c.user(),
		KeepInput: request.Stdin == nil || *request.Stdin, Tag: request.Tag, Timeout: c.timeout(),
	}
	if request.Terminal != nil {
		command.Terminal = &request.Terminal.Size
	}
	output, err := c.guest().Launch(c.ctx, command)
	if wire.CodeOf(err) == wire.NotFound && command.Args[0] == bash {
		command.Args[0] = fallbackShell
		output, err = c.guest().Launch(c.ctx, command)
	}
	if err != nil {
		return err
	}
	return relay(output, command.Terminal != nil, out)
}

// attachCommand gives the output from now on. For a command that has ended, it gives the exit.
func attachCommand(c *call, request processRequest, out *stream) error {
	commands, err := c.guest().Commands(c.ctx)
	if err != nil {
		return err
	}
	wanted := request.selector()
	for _, command := range slices.Backward(commands) {
		if command.PID == wanted.PID || wanted.Tag != "" && command.Command.Tag == wanted.Tag {
			output, err := c.guest().Attach(c.ctx, wire.Attach{Command: wire.Selector{ID: command.ID}, Offset: wire.FromNow, Follow: true})
			if err != nil {
				return err
			}
			return relay(output, command.Command.Terminal != nil, out)
		}
	}
	return failf(http.StatusNotFound, "the sandbox has no such process")
}

func relay(output *wire.Output, isTerminal bool, out *stream) error {
	defer output.Close()
	out.keepAlive(processMessage{processEvent{Keepalive: &empty{}}})
	event := processEvent{Start: &processStart{output.PID}}
	for {
		if err := out.send(processMessage{event}); err != nil || event.End != nil {
			return err
		}
		kind, data, err := output.Next()
		switch {
		case errors.Is(err, io.EOF) && output.Exit.TimedOut:
			return context.DeadlineExceeded
		case errors.Is(err, io.EOF):
			event = processEvent{End: endOf(*output.Exit)}
		case err != nil:
			return err
		case isTerminal:
			event = processEvent{Data: &processData{Terminal: data}}
		case kind == wire.FrameStderr:
			event = processEvent{Data: &processData{Stderr: data}}
		default:
			event = processEvent{Data: &processData{Stdout: data}}
		}
	}
}

func endOf(exit wire.Exit) *processEnd {
	end := &processEnd{Code: exit.Code, Exited: exit.Signal == 0, Status: fmt.Sprintf("exit status %d", exit.Code)}
	if exit.Signal != 0 {
		end.Status = fmt.Sprintf("signal %d", exit.Signal)
	}
	if exit.Code != 0 {
		end.Error = end.Status
	}
	return end
}

type processInfo struct {
	PID    int           `json:"pid"`
	Tag    string        `json:"tag,omitempty"`
	Config processConfig `json:"config"`
}

func listCommands(c *call, _ empty) (map[string][]processInfo, error) {
	commands, err := c.guest().Commands(c.ctx)
	processes := []processInfo{}
	for _, info := range commands {
		command := info.Command
		if info.Exit != nil || len(command.Args) == 0 {
			continue
		}
		config := processConfig{Program: command.Args[0], Args: command.Args[1:], Env: map[string]string{}, Dir: string(command.Dir)}
		for _, entry := range command.Env {
			name, value, _ := strings.Cut(entry, "=")
			config.Env[name] = value
		}
		processes = append(processes, processInfo{PID: info.PID, Tag: command.Tag, Config: config})
	}
	return map[string][]processInfo{"processes": processes}, err
}
