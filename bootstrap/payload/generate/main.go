// Command generate builds the programs that are embedded in others: the guest's
// init for the agent, then the agent for the provider. It also leaves this
// machine's agent at bin/sandfleet. Run it from the root of the module.
package main

import (
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/klauspost/compress/zstd"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/payload/packed"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// programs are built in order, since each embeds the ones before it.
var programs = []struct{ name, embedder string }{
	{"sandfleet-init", "bootstrap/payload/initbin"},
	{"sandfleet", "bootstrap/payload"},
}

func main() {
	architectures := flag.String("arch", strings.Join(spec.Architectures(), ","), "the architectures to embed")
	version := flag.String("version", "dev", "the version that the agent reports")
	flag.Parse()
	if err := generate(strings.Split(*architectures, ","), *version); err != nil {
		fmt.Fprintln(os.Stderr, "generate:", err)
		os.Exit(1)
	}
}

func generate(architectures []string, version string) error {
	for _, program := range programs {
		for _, arch := range spec.Architectures() {
			stem := filepath.Join(program.embedder, packed.Dir, arch)
			if !slices.Contains(architectures, arch) {
				if err := errors.Join(os.RemoveAll(stem+".digest"), os.RemoveAll(stem+".zst")); err != nil {
					return err
				}
				continue
			}
			binary := filepath.Join("bin", "linux_"+arch, program.name)
			if program.name == "sandfleet" && runtime.GOOS == "linux" && arch == runtime.GOARCH {
				binary = filepath.Join("bin", program.name)
			}
			if err := build(program.name, arch, version, binary); err != nil {
				return err
			}
			if err := pack(binary, stem); err != nil {
				return err
			}
		}
	}
	return nil
}

// build leaves out the build ID, which changes with every edit of a comment:
// other bytes mean an upgrade on every host. For the same reason only the agent
// carries the version. The init is part of every image.
func build(name, arch, version, output string) error {
	ldflags := "-s -w -buildid="
	if name == "sandfleet" {
		ldflags += " -X main.version=" + version
	}
	cmd := exec.Command("go", "build", "-trimpath", "-buildvcs=false", "-ldflags", ldflags, "-o", output, "./bootstrap/cmd/"+name)
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0", "GOOS=linux", "GOARCH="+arch)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("build %s for %s: %w", name, arch, err)
	}
	return nil
}

func pack(binary, stem string) error {
	data, err := os.ReadFile(binary)
	if err != nil {
		return err
	}
	digest := spec.DigestOfBytes(data)
	switch old, err := os.ReadFile(stem + ".digest"); {
	case string(old) == string(digest):
		return nil
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return err
	}
	encoder, err := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1))
	if err != nil {
		return err
	}
	if err := os.WriteFile(stem+".zst", encoder.EncodeAll(data, nil), 0o644); err != nil {
		return err
	}
	return os.WriteFile(stem+".digest", []byte(digest), 0o644)
}
