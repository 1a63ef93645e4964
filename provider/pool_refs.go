package provider

import (
	"reflect"
	"sync"

	"github.com/hashicorp/terraform-plugin-go/tfprotov6"
	"github.com/vmihailenco/msgpack/v5"

	"github.com/sandfleet/terraform-provider-sandfleet/resources"
)

// poolRefs holds the ref of each pool that this plan has refreshed, by its uid.
//
// A resource keeps its old copy of the ref when only labels or drain flags change. A later
// plan that adds a host would then print all of those changes. So the copy is brought up
// to date as the resource's state is loaded, where Terraform does not take a difference
// for drift.
type poolRefs struct{ byUID sync.Map }

func (p *poolRefs) remember(state *tfprotov6.DynamicValue) {
	ref := topLevel(state)["ref"]
	if uid, ok := withoutHostSettings(ref)["uid"].(string); ok {
		p.byUID.Store(uid, ref)
	}
}

func (p *poolRefs) update(state *tfprotov6.DynamicValue) {
	attributes := topLevel(state)
	stored := withoutHostSettings(attributes["pool"])
	remembered, _ := p.byUID.Load(stored["uid"])
	if ref, ok := remembered.(msgpack.RawMessage); ok && reflect.DeepEqual(stored, withoutHostSettings(ref)) {
		attributes["pool"] = ref
		setTopLevel(state, attributes)
	}
}

// withoutHostSettings decodes a pool's ref, and returns nil for anything else.
func withoutHostSettings(encoded msgpack.RawMessage) (ref map[string]any) {
	_ = msgpack.Unmarshal(encoded, &ref)
	hosts, _ := ref["hosts"].(map[string]any)
	for _, host := range hosts {
		attributes, _ := host.(map[string]any)
		for _, setting := range resources.HostSettings {
			delete(attributes, setting)
		}
	}
	return ref
}
