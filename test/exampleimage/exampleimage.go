//go:build linux

// Package exampleimage runs the examples' Dockerfiles as lab layers, so that the
// tests install exactly what the examples do and need no container registry.
package exampleimage

import (
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
)

// base stands in for every FROM line: Debian 13 with Python and Node.js, as in
// their official images. Debian's own npm would bring hundreds of packages.
var base = lab.Layer{Name: "example-base", Packages: []string{"python3-pip", "python3-venv", "nodejs"}, Script: `
rm "$ROOT"/usr/lib/python3*/EXTERNALLY-MANAGED
npm install --global --prefix "$ROOT/usr/local" --no-audit --no-fund npm@10`}.On(lab.Debian13)

// Layer returns the images of these examples, each built on the one before.
// Packages that start their lists alike share those layers. Call it before
// [lab.Main], or in the declaration of a variable.
func Layer(examples ...string) lab.Layer {
	if os.Geteuid() == 0 && !lab.Entered() {
		if err := lab.Install(map[string]string{"npm": "npm"}); err != nil {
			log.Fatal(err)
		}
	}
	layer := base
	for _, example := range examples {
		script, err := runLines(example)
		if err != nil {
			log.Fatalf("the %s example: %v", example, err)
		}
		layer = lab.Layer{Name: "example-" + example, Script: script}.On(layer)
	}
	return layer
}

// runLines turns an example's Dockerfile into a layer's script.
func runLines(example string) (string, error) {
	module, err := exec.Command("go", "env", "GOMOD").Output()
	if err != nil {
		return "", err
	}
	text, err := os.ReadFile(filepath.Join(filepath.Dir(string(module)), "examples", example, "Dockerfile"))
	if err != nil {
		return "", err
	}
	var script strings.Builder
	for line := range strings.Lines(string(text)) {
		switch instruction, rest, _ := strings.Cut(strings.TrimSpace(line), " "); instruction {
		case "", "#", "FROM":
		case "RUN":
			fmt.Fprintf(&script, "chroot \"$ROOT\" sh -c '%s'\n", strings.ReplaceAll(rest, "'", `'\''`))
		default:
			return "", fmt.Errorf("the tests run only FROM and RUN lines, and its Dockerfile has %s", instruction)
		}
	}
	return script.String() + `chroot "$ROOT" apt-get clean`, nil
}
