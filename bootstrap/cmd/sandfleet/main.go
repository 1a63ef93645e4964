//go:build linux

// Command sandfleet is the agent, and the command line on every host.
package main

import (
	"os"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/cli"
)

// version is set by the linker.
var version = "dev"

func main() { os.Exit(cli.Main(version)) }
