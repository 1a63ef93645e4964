// Command terraform-provider-sandfleet is the provider, which Terraform starts.
// With the argument "summary", it summarises a plan for a reviewer.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/hashicorp/terraform-plugin-go/tfprotov6/tf6server"

	"github.com/sandfleet/terraform-provider-sandfleet/provider"
	"github.com/sandfleet/terraform-provider-sandfleet/provider/summary"
)

// version is set by the linker.
var version = "dev"

func main() {
	debugger := flag.Bool("debug", false, "serve a debugger, and print the setting that attaches Terraform")
	flag.Parse()
	if flag.NArg() > 0 {
		os.Exit(runCommand(flag.Args()))
	}
	if !*debugger {
		quietUnlessAsked()
	}
	collectLazily()
	p := provider.New(version)
	var options []tf6server.ServeOpt
	if *debugger {
		options = append(options, tf6server.WithManagedDebug())
	} else {
		// A Terraform that is killed cannot stop us, and our connections hold the hosts' locks.
		go func() {
			provider.WaitForParentExit()
			os.Exit(1)
		}()
	}
	err := tf6server.Serve("registry.terraform.io/sandfleet/sandfleet", p.Server, options...)
	p.Close()
	if err != nil {
		log.Fatal(err)
	}
}

func runCommand(args []string) int {
	if !slices.Equal(args, []string{"summary"}) {
		fmt.Fprintln(os.Stderr, "usage: terraform show -json PLAN | terraform-provider-sandfleet summary")
		return 2
	}
	if err := summary.Write(context.Background(), os.Stdout, os.Stdin); err != nil {
		fmt.Fprintln(os.Stderr, "summary:", err)
		return 1
	}
	return 0
}

// quietUnlessAsked turns off the plugin framework's tracing when no log is
// wanted. By default it sends Terraform a line to discard for every value in a
// state, each dearer than the last, which is most of a large pool's plan.
func quietUnlessAsked() {
	asksForLog := func(variable string) bool {
		name, value, _ := strings.Cut(variable, "=")
		return strings.HasPrefix(name, "TF_LOG") && name != "TF_LOG_PATH" && value != "" && !strings.EqualFold(value, "off")
	}
	if !slices.ContainsFunc(os.Environ(), asksForLog) {
		for _, name := range []string{"TF_LOG_SDK", "TF_LOG_SDK_FRAMEWORK", "TF_LOG_SDK_PROTO"} {
			_ = os.Setenv(name, "ERROR") // at worst the plan is slower
		}
	}
}

// collectLazily trades memory for time: the framework makes much short-lived
// garbage. The limit is soft, and brings the usual pace back for large pools.
func collectLazily() {
	if os.Getenv("GOGC") == "" && os.Getenv("GOMEMLIMIT") == "" {
		debug.SetGCPercent(400)
		debug.SetMemoryLimit(768 << 20)
	}
}
