// Package payload embeds the agents in the provider. `make build` puts them
// there, through the generate command. Without them the provider still builds,
// and says what it lacks when it has to deliver one.
package payload

import (
	"embed"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/payload/packed"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

//go:embed all:bin
var files embed.FS

// Agents are the embedded agents.
type Agents struct{}

// Digest identifies the agent for an architecture, without unpacking it.
func (Agents) Digest(arch string) spec.Digest { return packed.Digest(files, arch) }

// Binary unpacks the agent for an architecture.
func (Agents) Binary(arch string) ([]byte, error) { return packed.Unpack(files, arch, "agent") }
