//go:build linux

// Command prepare builds the provider and what every lab needs, so that no test
// spends its timeout on that.
package main

import (
	"log"

	"github.com/sandfleet/terraform-provider-sandfleet/test/harness"
)

func main() {
	log.SetFlags(0)
	if err := harness.Prepare(); err != nil {
		log.Fatalln("prepare:", err)
	}
}
