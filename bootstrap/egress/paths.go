//go:build linux

package egress

import (
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/catalog"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/gateway"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/uplink"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/layout"
)

// State that is lost at a reboot.

func runDir() string              { return layout.Run + "/egress" }
func theGateway() gateway.Gateway { return gateway.Gateway{Dir: runDir()} }
func theUplink() uplink.Uplink    { return uplink.Uplink{Dir: runDir() + "/forwarding"} }
func loadedFile() string          { return runDir() + "/seal.json" }
func proofNetns() string          { return runDir() + "/proof" }
func grantDir() string            { return runDir() + "/grants" }
func narrowingDir() string        { return runDir() + "/narrowings" }
func feedDir() string             { return runDir() + "/feeds" }

// State that outlives a reboot.

func dataDir() string           { return layout.Data + "/egress" }
func policies() catalog.Catalog { return catalog.Catalog{Dir: layout.Policies} }
func networkFile() string       { return dataDir() + "/network.json" }
func passwordFile() string      { return dataDir() + "/proxy-password" }
func logDir() string            { return dataDir() + "/log" }
