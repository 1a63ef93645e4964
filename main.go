// Command terraform-provider-sandfleet is the provider, which Terraform starts.
package main

import (
	"context"
	"flag"
	"log"

	framework "github.com/hashicorp/terraform-plugin-framework/provider"
	"github.com/hashicorp/terraform-plugin-framework/providerserver"

	"github.com/sandfleet/terraform-provider-sandfleet/provider"
)

// version is set by the linker.
var version = "dev"

func main() {
	debug := flag.Bool("debug", false, "serve a debugger, and print the setting that attaches Terraform")
	flag.Parse()
	p := provider.New(version)
	err := providerserver.Serve(context.Background(), func() framework.Provider { return p },
		providerserver.ServeOpts{Address: "registry.terraform.io/sandfleet/sandfleet", Debug: *debug})
	p.Close()
	if err != nil {
		log.Fatal(err)
	}
}
