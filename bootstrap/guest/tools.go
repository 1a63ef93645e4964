//go:build linux

package guest

import (
	"errors"
	"fmt"
	"net"
	"os"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/guest/archive"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/guest/files"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/guest/wire"
)

const probeTimeout = 30 * time.Second

// runTool is the init started as an ordinary command of the sandbox's user.
func runTool(args []string) error {
	switch {
	case len(args) == 2 && args[0] == wire.ToolPack:
		return archive.Pack(os.Stdout, args[1])
	case len(args) == 2 && args[0] == wire.ToolUnpack:
		return archive.Receive(os.Stdin, args[1])
	case len(args) == 1 && args[0] == wire.ToolFiles:
		return files.Serve(os.Stdin, os.Stdout, readAccounts().names)
	case len(args) == 1 && args[0] == wire.ToolPackRoot:
		return archive.PackRoot(os.Stdout, "/")
	case len(args) > 0 && args[0] == wire.ToolProbe:
		return probe(args[1:])
	default:
		return errors.New("this program is the init of a sandfleet image: boot the image with init=" + wire.InitPath)
	}
}

func probe(addresses []string) error {
	file, err := os.CreateTemp(os.Getenv("HOME"), ".probe")
	if err == nil {
		_, err = file.WriteString("probe")
		err = errors.Join(err, file.Close(), os.Remove(file.Name()))
	}
	if err != nil {
		return fmt.Errorf("write to the home directory: %w", err)
	}
	for _, address := range addresses {
		conn, err := net.DialTimeout("tcp", address, probeTimeout)
		if err != nil {
			return err
		}
		_ = conn.Close()
	}
	return nil
}
