//go:build linux

// Command sandfleet-init is the init that every image gets as /.sandfleet/init.
package main

import (
	"os"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/guest"
)

func main() {
	os.Exit(guest.Main(os.Args[1:]))
}
