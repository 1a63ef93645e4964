// Package misspelling turns a misspelt key of a nested object into an error.
//
// Terraform drops the keys that a nested object's schema lacks, before the
// provider sees the value. A rule with "port" for "ports" would then open every
// port. So the schema that Terraform gets has a decoy attribute for each likely
// misspelling. Decoys are taken out of every value that arrives, and put back
// as nulls into every value that leaves, so that no resource knows of them.
package misspelling

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/hashicorp/terraform-plugin-go/tfprotov6"
	"github.com/hashicorp/terraform-plugin-go/tftypes"
	"github.com/vmihailenco/msgpack/v5"
	"github.com/vmihailenco/msgpack/v5/msgpcode"
)

// Decoys describes the decoys of one object, and of the objects inside it. A
// nil *Decoys has none.
type Decoys struct {
	nesting tfprotov6.SchemaObjectNestingMode
	meant   map[string]string // the right key for each decoy
	nested  map[string]*Decoys
}

// Extend returns a copy of a schema with decoys in each object that a user can write.
func Extend(schema *tfprotov6.Schema) (*tfprotov6.Schema, *Decoys) {
	extended, block := *schema, *schema.Block
	top := &Decoys{nesting: tfprotov6.SchemaObjectNestingModeSingle}
	block.Attributes, extended.Block = top.extendNested(block.Attributes), &block
	return &extended, top
}

func (d *Decoys) extendNested(attributes []*tfprotov6.SchemaAttribute) []*tfprotov6.SchemaAttribute {
	d.nested, attributes = map[string]*Decoys{}, slices.Clone(attributes)
	for i, attribute := range attributes {
		if attribute.NestedType != nil && (attribute.Optional || attribute.Required) {
			extended := *attribute
			extended.NestedType, d.nested[attribute.Name] = extendObject(attribute.Name, attribute.NestedType)
			attributes[i] = &extended
		}
	}
	return attributes
}

func extendObject(name string, object *tfprotov6.SchemaObject) (*tfprotov6.SchemaObject, *Decoys) {
	optional := map[string]*tfprotov6.SchemaAttribute{} // Terraform itself names a required key that is missing
	for _, attribute := range object.Attributes {
		if attribute.Optional {
			optional[attribute.Name] = attribute
		}
	}
	d := &Decoys{nesting: object.Nesting, meant: slips(name, slices.Collect(maps.Keys(optional)))}
	attributes := d.extendNested(object.Attributes)
	for _, attribute := range attributes {
		delete(d.meant, attribute.Name)
	}
	for _, wrong := range slices.Sorted(maps.Keys(d.meant)) {
		// Editors do not offer a computed attribute, and generated configuration leaves it out.
		attributes = append(attributes, &tfprotov6.SchemaAttribute{Name: wrong, Type: decoyType(wrong, optional[d.meant[wrong]]),
			Computed: true, Description: "Always null. It is here so that this misspelling is an error."})
	}
	return &tfprotov6.SchemaObject{Nesting: object.Nesting, Attributes: attributes}, d
}

// decoyType takes whatever the right attribute would. It cannot be dynamic,
// because the elements of a list or map must all have one type.
func decoyType(wrong string, meant *tfprotov6.SchemaAttribute) tftypes.Type {
	anyObject := tftypes.Object{AttributeTypes: map[string]tftypes.Type{}}
	switch {
	case meant == nil && strings.HasSuffix(wrong, "s"):
		return tftypes.List{ElementType: tftypes.String}
	case meant == nil || tftypes.Number.Equal(meant.Type): // such as memory = "512Mi"
		return tftypes.String
	case meant.NestedType == nil:
		return meant.Type
	case meant.NestedType.Nesting == tfprotov6.SchemaObjectNestingModeList:
		return tftypes.List{ElementType: anyObject}
	}
	return anyObject
}

// Remove takes the decoys out of values, and returns an error for each that is set.
func (d *Decoys) Remove(values ...*tfprotov6.DynamicValue) (problems []*tfprotov6.Diagnostic) {
	for _, value := range values {
		d.rewrite(value, func(at *tftypes.AttributePath, object encodedObject, wrong, meant string) {
			if len(object[wrong]) > 0 {
				summary, detail := unknownKey(wrong, meant, Path(at))
				problems = append(problems, &tfprotov6.Diagnostic{Severity: tfprotov6.DiagnosticSeverityError, Attribute: at, Summary: summary, Detail: detail})
			}
			delete(object, wrong)
		})
	}
	return problems
}

// Restore puts the decoys back into a value, as nulls.
func (d *Decoys) Restore(value *tfprotov6.DynamicValue) {
	d.rewrite(value, func(_ *tftypes.AttributePath, object encodedObject, wrong, _ string) { object[wrong] = nil })
}

// Values are edited in their wire form, MessagePack, so that the parts with no
// decoys, such as a pool's ref, are never decoded.
type (
	encodedObject = map[string]msgpack.RawMessage
	editor        func(at *tftypes.AttributePath, object encodedObject, wrong, meant string)
)

func (d *Decoys) rewrite(value *tfprotov6.DynamicValue, edit editor) {
	if d != nil && value != nil {
		value.MsgPack = d.rewriteNested(tftypes.NewAttributePath(), value.MsgPack, edit)
	}
}

func (d *Decoys) rewriteNested(at *tftypes.AttributePath, encoded []byte, edit editor) []byte {
	switch d.nesting {
	case tfprotov6.SchemaObjectNestingModeSingle:
		return d.rewriteObject(at, encoded, edit)
	case tfprotov6.SchemaObjectNestingModeMap:
		return recode(encoded, func(entries encodedObject) {
			for key, entry := range entries {
				entries[key] = d.rewriteObject(at.WithElementKeyString(key), entry, edit)
			}
		})
	default:
		return recode(encoded, func(elements []msgpack.RawMessage) {
			for i, element := range elements {
				elements[i] = d.rewriteObject(at.WithElementKeyInt(i), element, edit)
			}
		})
	}
}

func (d *Decoys) rewriteObject(at *tftypes.AttributePath, encoded []byte, edit editor) []byte {
	return recode(encoded, func(object encodedObject) {
		for wrong, meant := range d.meant {
			edit(at, object, wrong, meant)
		}
		for name, nested := range d.nested {
			object[name] = nested.rewriteNested(at.WithAttributeName(name), object[name], edit)
		}
	})
}

// recode edits one level of a collection. A null or unknown value stays as it is.
func recode[T encodedObject | []msgpack.RawMessage](encoded []byte, edit func(T)) []byte {
	var decoded T
	if len(encoded) == 0 || msgpcode.IsExt(encoded[0]) || msgpack.Unmarshal(encoded, &decoded) != nil || len(decoded) == 0 {
		return encoded
	}
	edit(decoded)
	switch decoded := any(decoded).(type) {
	case encodedObject:
		for key, value := range decoded {
			decoded[key] = OrNull(value)
		}
	case []msgpack.RawMessage:
		for i, value := range decoded {
			decoded[i] = OrNull(value)
		}
	}
	encoded, _ = msgpack.Marshal(decoded) // every part is encoded already
	return encoded
}

// OrNull undoes the library's decoding of null as an empty message, which it cannot encode.
func OrNull(value msgpack.RawMessage) msgpack.RawMessage {
	if len(value) == 0 {
		return msgpack.RawMessage{msgpcode.Nil}
	}
	return value
}

// Path writes a path as a configuration would: hosts["a"].port.
func Path(at *tftypes.AttributePath) string {
	var text []byte
	for _, step := range at.Steps() {
		switch step := step.(type) {
		case tftypes.AttributeName:
			text = fmt.Appendf(text, ".%s", step)
		case tftypes.ElementKeyString:
			text = fmt.Appendf(text, "[%q]", step)
		case tftypes.ElementKeyInt:
			text = fmt.Appendf(text, "[%d]", step)
		}
	}
	return string(bytes.TrimPrefix(text, []byte(".")))
}
