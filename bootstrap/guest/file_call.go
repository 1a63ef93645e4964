//go:build linux

package guest

import (
	"fmt"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/guest/wire"
)

// fileCall hands a call to the files tool. As a process of the workload, the tool
// has exactly the user's rights and limits, and none of the init's descriptors.
func (s *sandbox) fileCall(host call, request wire.FileCall) error {
	account, err := s.account(request.User)
	if err != nil {
		return err
	}
	request.Path, request.To = s.resolveHome(account, request.Path), s.resolveHome(account, request.To)
	// Threads count against the limit on processes, so the tool gets few.
	tool, stdio, err := s.launch(program{args: []string{wire.InitPath, wire.ToolFiles}, env: []string{"GOMAXPROCS=1"}, dir: "/", user: account}, nil)
	if err != nil {
		return err
	}
	defer stdio.closeOurs() // which ends the tool
	input, output := stdio.ours[unix.Stdin], stdio.ours[unix.Stdout]
	_ = stdio.ours[unix.Stderr].Close()
	widenInput, widenOutput := widener(input), widener(output)
	go func() {
		// The tool reports what matters of a failure here.
		_ = wire.NewFramer(input, 0).WriteJSON(wire.FrameRequest, request)
		_ = wire.Chunks(host.stream, func(chunk []byte) error {
			widenInput(chunk)
			_, err := input.Write(chunk)
			return err
		}, 0)
		_ = input.Close()
	}()
	frames := wire.NewFramer(output, wire.MaxChunk)
	for kind, payload, err := frames.Read(); err == nil; kind, payload, err = frames.Read() {
		widenOutput(payload)
		if err := host.Write(kind, payload); err != nil {
			return err
		}
	}
	_ = output.Close()
	if <-tool.exited; tool.exit.Code != 0 {
		return fmt.Errorf("the file call ended with status %d: the sandbox may be at its limit of processes or memory", tool.exit.Code)
	}
	return nil
}

func (s *sandbox) resolveHome(u user, name wire.Text) wire.Text {
	if name == "~" || strings.HasPrefix(string(name), "~/") {
		return wire.Text(path.Join(u.home, string(name[1:])))
	}
	return wire.Text(s.resolve(u, name))
}
