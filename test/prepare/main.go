//go:build linux

// Command prepare builds the provider and fills the lab's cache, so that no test
// spends its timeout on that. Its arguments name layers.
package main

import (
	"log"
	"os"

	"github.com/sandfleet/terraform-provider-sandfleet/test/harness"
	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
)

func main() {
	log.SetFlags(0)
	var layers []lab.Layer
	for _, name := range os.Args[1:] {
		layers = append(layers, lab.Layer(name))
	}
	if err := harness.Prepare(layers...); err != nil {
		log.Fatalln("prepare:", err)
	}
}
