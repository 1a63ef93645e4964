package resources

import (
	"cmp"
	"context"
	"maps"
	"strings"
	"time"

	"github.com/hashicorp/terraform-plugin-framework/attr"
	"github.com/hashicorp/terraform-plugin-framework/diag"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/fleet"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/transport"
)

const (
	defaultBatchPercent = 25
	defaultDrainTimeout = time.Minute

	poolDescription = "The `ref` of a `sandfleet_host_pool`."
)

// A pool's ref holds what another resource needs to reach its hosts, even in a
// refresh or a destroy, when Terraform passes nothing but that resource's state.
var (
	refBastionType = types.ObjectType{AttrTypes: map[string]attr.Type{
		"address": types.StringType, "port": types.Int64Type, "user": types.StringType, "host_key": types.StringType,
	}}
	refHostType = types.ObjectType{AttrTypes: map[string]attr.Type{
		"address": types.StringType, "port": types.Int64Type, "user": types.StringType, "host_key": types.StringType,
		"instance_id": types.StringType, "drain": types.BoolType, "labels": types.MapType{ElemType: types.StringType},
	}}
	refType = types.ObjectType{AttrTypes: map[string]attr.Type{
		"uid":      types.StringType,
		"name":     types.StringType,
		"hosts":    types.MapType{ElemType: refHostType},
		"bastion":  refBastionType,
		"delivery": types.StringType,
		"rollout":  rolloutAttribute().GetType(),
		"network":  networkAttribute().GetType(),
	}}
)

// HostSettings are the parts of a host's entry in the ref that only its pool acts on.
var HostSettings = []string{"drain", "labels"}

// editHosts returns a ref in which edit has changed each host's attributes.
func editHosts(ctx context.Context, ref types.Object, edit func(name string, host map[string]attr.Value)) types.Object {
	attributes := fields(ctx, ref)
	if attributes["hosts"].IsNull() || attributes["hosts"].IsUnknown() {
		return ref
	}
	hosts := elements(attributes["hosts"])
	for name, entry := range hosts {
		host := fields(ctx, entry)
		edit(name, host)
		hosts[name] = types.ObjectValueMust(refHostType.AttrTypes, host)
	}
	attributes["hosts"] = types.MapValueMust(refHostType, hosts)
	return types.ObjectValueMust(refType.AttrTypes, attributes)
}

func withoutHostSettings(ctx context.Context, ref types.Object) types.Object {
	return editHosts(ctx, ref, func(_ string, host map[string]attr.Value) {
		for _, setting := range HostSettings {
			host[setting] = blank(ctx, refHostType.AttrTypes[setting], false)
		}
	})
}

// plannedHosts returns the hosts of a ref, also where a new pool's plan hides them.
func (s *Shared) plannedHosts(ref map[string]attr.Value) attr.Value {
	planned, _ := s.newPools.Load(text(ref["name"]))
	if hosts, ok := planned.(attr.Value); ok && ref["hosts"].IsUnknown() && ref["uid"].IsUnknown() {
		return hosts
	}
	return ref["hosts"]
}

type rolloutModel struct {
	BatchPercent   *int    `tfsdk:"batch_percent"`
	MaxFailedHosts *int    `tfsdk:"max_failed_hosts"`
	DrainTimeout   *string `tfsdk:"drain_timeout"`
}

type networkModel struct {
	Subnet     *string  `tfsdk:"subnet"`
	DNSServers []string `tfsdk:"dns_servers"`
	Proxy      *string  `tfsdk:"proxy"`
	NoProxy    []string `tfsdk:"no_proxy"`
}

// readPool decodes a pool's ref. A host key that is still unknown counts as unset.
func readPool(ctx context.Context, ref types.Object, diags *diag.Diagnostics) fleet.Pool {
	attributes := fields(ctx, ref)
	rollout := or(decode[*rolloutModel](ctx, attributes["rollout"], diags), rolloutModel{})
	pool := fleet.Pool{
		UID:            text(attributes["uid"]),
		Name:           text(attributes["name"]),
		Hosts:          map[string]fleet.Member{},
		BatchPercent:   or(rollout.BatchPercent, defaultBatchPercent),
		MaxFailedHosts: or(rollout.MaxFailedHosts, 0),
		DrainTimeout:   cmp.Or(clean(spec.ParseDuration, rollout.DrainTimeout), defaultDrainTimeout),
		Upload:         text(attributes["delivery"]) == deliveryUpload,
		Network:        readNetwork(ctx, attributes["network"], diags),
	}
	for name, host := range elements(attributes["hosts"]) {
		attributes := fields(ctx, host)
		pool.Hosts[name] = fleet.Member{Endpoint: readEndpoint(attributes), Drain: isTrue(attributes["drain"])}
	}
	if !attributes["bastion"].IsNull() {
		pool.Bastion = new(readEndpoint(fields(ctx, attributes["bastion"])))
	}
	return pool
}

func readEndpoint(attributes map[string]attr.Value) transport.Endpoint {
	return transport.Endpoint{
		Address: strings.TrimSpace(text(attributes["address"])),
		Port:    int(number(attributes["port"])),
		User:    strings.TrimSpace(text(attributes["user"])),
		HostKey: text(attributes["host_key"]),
	}
}

func readNetwork(ctx context.Context, value attr.Value, diags *diag.Diagnostics) spec.Network {
	model := or(decode[*networkModel](ctx, value, diags), networkModel{})
	var network spec.Network
	if model.Subnet != nil {
		network.Subnet = clean(spec.ParseSubnet, model.Subnet).String()
	}
	for _, server := range model.DNSServers {
		network.DNSServers = append(network.DNSServers, clean(spec.ParseDNSServer, &server).String())
	}
	if proxy := clean(spec.ParseNetworkProxy, model.Proxy); proxy != nil {
		network.Proxy = proxy.String()
		for _, name := range model.NoProxy {
			network.NoProxy = append(network.NoProxy, clean(spec.ParseNoProxy, &name))
		}
	}
	return network
}

// planEndpoint builds a host's or the bastion's part of the ref, leaving unknown
// only what is. A key that was learnt stays pinned for as long as the same
// machine is meant. pinned is that key, or nil.
func planEndpoint(ctx context.Context, of types.ObjectType, config attr.Value, pinned attr.Value) attr.Value {
	if config.IsNull() {
		return types.ObjectNull(of.AttrTypes)
	}
	attributes := fields(ctx, config)
	maps.DeleteFunc(attributes, func(name string, _ attr.Value) bool { return of.AttrTypes[name] == nil })
	switch key := attributes["host_key"]; {
	case key.IsUnknown():
	case !key.IsNull():
		attributes["host_key"] = types.StringValue(clean(transport.NormalizeHostKey, new(text(key))))
	case pinned != nil:
		attributes["host_key"] = pinned
	default:
		attributes["host_key"] = types.StringUnknown()
	}
	return types.ObjectValueMust(of.AttrTypes, attributes)
}

// withKey fills in the key that a connection has shown, where none is pinned.
func withKey(ctx context.Context, endpoint attr.Value, key string) attr.Value {
	attributes := fields(ctx, endpoint)
	if endpoint.IsNull() || !attributes["host_key"].IsUnknown() || key == "" {
		return endpoint
	}
	attributes["host_key"] = types.StringValue(key)
	object, _ := endpoint.(types.Object)
	return types.ObjectValueMust(object.AttributeTypes(ctx), attributes)
}
