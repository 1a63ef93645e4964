//go:build linux

// Command prepare fills the lab's cache, so that no test spends its timeout on
// that. Its arguments name layers.
package main

import (
	"log"
	"os"

	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
)

func main() {
	log.SetFlags(0)
	var layers []lab.Layer
	for _, name := range os.Args[1:] {
		layers = append(layers, lab.Layer(name))
	}
	if err := lab.Prepare(layers...); err != nil {
		log.Fatalln("lab:", err)
	}
}
