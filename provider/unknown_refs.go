package provider

import (
	"github.com/hashicorp/terraform-plugin-go/tfprotov6"
	"github.com/vmihailenco/msgpack/v5"
	"github.com/vmihailenco/msgpack/v5/msgpcode"
	"github.com/zclconf/go-cty/cty"
	ctymsgpack "github.com/zclconf/go-cty/cty/msgpack"

	"github.com/sandfleet/terraform-provider-sandfleet/provider/misspelling"
)

// Terraform 1.6 and later can know how an unknown string begins. The plugin
// libraries drop that, so it is read and written here, in the wire form.

// knownPrefixes returns the beginning of each top-level argument that is unknown.
func knownPrefixes(config *tfprotov6.DynamicValue) map[string]string {
	prefixes := map[string]string{}
	for name, encoded := range topLevel(config) {
		if isUnknown(encoded) {
			if value, err := ctymsgpack.Unmarshal(encoded, cty.String); err == nil && !value.IsKnown() {
				prefixes[name] = value.Range().StringPrefix()
			}
		}
	}
	return prefixes
}

// promisePrefix says how a plan's ref begins, if it is unknown.
func promisePrefix(plan *tfprotov6.DynamicValue, prefix string) {
	if prefix == "" {
		return
	}
	attributes := topLevel(plan)
	if !isUnknown(attributes["ref"]) {
		return
	}
	attributes["ref"], _ = ctymsgpack.Marshal(cty.UnknownVal(cty.String).Refine().StringPrefixFull(prefix).NewValue(), cty.String) // the types match
	setTopLevel(plan, attributes)
}

func topLevel(value *tfprotov6.DynamicValue) (attributes map[string]msgpack.RawMessage) {
	if value != nil {
		_ = msgpack.Unmarshal(value.MsgPack, &attributes) // a null has none
	}
	return attributes
}

func setTopLevel(value *tfprotov6.DynamicValue, attributes map[string]msgpack.RawMessage) {
	for name, encoded := range attributes {
		attributes[name] = misspelling.OrNull(encoded)
	}
	value.MsgPack, _ = msgpack.Marshal(attributes) // every part is encoded already
}

func isUnknown(encoded msgpack.RawMessage) bool {
	return len(encoded) > 0 && msgpcode.IsExt(encoded[0])
}
