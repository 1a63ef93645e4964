//go:build linux

// Command demo keeps the quickstart's lab running for scripts/demo. It writes
// what a user would have to the directory that it is given (variables, an SSH
// configuration), then the file "ready", and runs until it is told to end.
package main

import (
	"fmt"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
	"github.com/sandfleet/terraform-provider-sandfleet/test/harness"
	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
	"github.com/sandfleet/terraform-provider-sandfleet/test/sdktest"
)

func main() {
	log.SetFlags(0)
	if len(os.Args) != 2 {
		log.Fatal("usage: demo DIRECTORY")
	}
	if !lab.Entered() {
		if _, err := sdktest.Python(); err != nil {
			log.Fatal(err)
		}
	}
	lab.Main(demo{dir: os.Args[1]}, lab.MinimalGVisor)
}

// demo stands in for a test. It cleans nothing up, as all ends with the lab.
type demo struct{ dir string }

func (d demo) Run() int {
	ended := make(chan os.Signal, 1)
	signal.Notify(ended, syscall.SIGINT, syscall.SIGTERM)

	world := harness.NewQuickstart(d, 3, lab.Memory(4096), lab.Groups("sandfleet"))
	var config, knownHosts strings.Builder
	for i, host := range world.Hosts {
		fmt.Fprintf(&config, "Host %s\n  HostName %s\n", harness.HostName(i), host.Address)
		knownHosts.WriteString(host.KnownHosts())
		log.Printf("host %s is up at %s", harness.HostName(i), host.Address)
	}
	fmt.Fprintf(&config, "Host *\n  User %s\n  IdentityFile %q\n  UserKnownHostsFile %q\n",
		lab.Login, lab.ClientKey(d).File, filepath.Join(d.dir, "home/.ssh/known_hosts"))
	d.write("home/.ssh/config", config.String())
	d.write("home/.ssh/known_hosts", knownHosts.String())
	d.write("quickstart/terraform.tfvars.json", world.Variables)
	key := spec.NewKey()
	d.write("quickstart/api.key", key)
	d.write("quickstart/api.auto.tfvars", fmt.Sprintf("api_key_sha256 = [%q]\n", spec.KeyDigest(key)))
	python, _ := sdktest.Python() // main has installed it
	d.write("bin/python", fmt.Sprintf("#!/bin/sh\nexec %q \"$@\"\n", python))
	if err := os.Chmod(filepath.Join(d.dir, "bin/python"), 0o700); err != nil {
		log.Fatal(err)
	}
	d.write("ca.pem", lab.PublicCA(d).PEM)
	d.write("ready", "")
	<-ended
	return 0
}

func (d demo) write(name, content string) {
	path := filepath.Join(d.dir, name)
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		log.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		log.Fatal(err)
	}
}

func (demo) Helper()                           {}
func (demo) Cleanup(func())                    {}
func (demo) Failed() bool                      { return false }
func (demo) Logf(format string, args ...any)   { log.Printf(format, args...) }
func (demo) Errorf(format string, args ...any) { log.Fatalf(format, args...) }
func (demo) Fatalf(format string, args ...any) { log.Fatalf(format, args...) }
func (demo) Skipf(format string, args ...any)  { log.Fatalf(format, args...) }
