package resources

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"

	"github.com/hashicorp/terraform-plugin-framework/attr"
	"github.com/hashicorp/terraform-plugin-framework/diag"
	"github.com/hashicorp/terraform-plugin-framework/path"
	"github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/resource/identityschema"
	"github.com/hashicorp/terraform-plugin-framework/tfsdk"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/fleet"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/transport"
)

// poolIdentity is an import ID in two parts.
type poolIdentity struct {
	Name  string   `tfsdk:"name"`
	Hosts []string `tfsdk:"hosts"`
}

func (*hostPool) IdentitySchema(_ context.Context, _ resource.IdentitySchemaRequest, resp *resource.IdentitySchemaResponse) {
	resp.IdentitySchema.Attributes = map[string]identityschema.Attribute{
		"name":  identityschema.StringAttribute{RequiredForImport: true, Description: "The pool's name."},
		"hosts": identityschema.ListAttribute{RequiredForImport: true, ElementType: types.StringType, Description: "Each host, as `NAME=[USER@]ADDRESS[:PORT]`."},
	}
}

func (m *poolModel) setIdentity(ctx context.Context, identity *tfsdk.ResourceIdentity, diags *diag.Diagnostics) {
	id, hosts := poolIdentity{Name: m.Name.ValueString(), Hosts: []string{}}, m.Hosts.Elements()
	for _, name := range sortedKeys(m.Hosts) {
		id.Hosts = append(id.Hosts, name+"="+formatEndpoint(readEndpoint(fields(ctx, hosts[name]))))
	}
	diags.Append(identity.Set(ctx, id)...)
}

// ImportState connects to nothing. The next apply, which has the configuration's
// keys and bastion, takes the hosts over under a new uid, so that the state they
// came from can no longer remove them.
func (*hostPool) ImportState(ctx context.Context, req resource.ImportStateRequest, resp *resource.ImportStateResponse) {
	diags := &resp.Diagnostics
	id := req.ID
	if id == "" && req.Identity != nil {
		var identity poolIdentity
		diags.Append(req.Identity.Get(ctx, &identity)...)
		id = identity.Name + ":" + strings.Join(identity.Hosts, ",")
	}
	name, endpoints, err := parsePoolID(id)
	if err != nil {
		diags.AddError("Invalid import ID", sentence(err)+` Import a pool as "name:a=[user@]address[:port],b=...".`)
		return
	}
	var m poolModel
	diags.Append(resp.State.SetAttribute(ctx, path.Root("name"), name)...)
	if diags.Append(resp.State.Get(ctx, &m)...); diags.HasError() {
		return
	}
	hostType, _ := m.Hosts.ElementType(ctx).(types.ObjectType)
	hosts, statuses := map[string]attr.Value{}, map[string]fleet.Status{}
	for host, endpoint := range endpoints {
		attributes := fields(ctx, types.ObjectNull(hostType.AttrTypes))
		attributes["address"] = types.StringValue(endpoint.Address)
		if endpoint.Port != 0 {
			attributes["port"] = types.Int64Value(int64(endpoint.Port))
		}
		if endpoint.User != "" {
			attributes["user"] = types.StringValue(endpoint.User)
		}
		hosts[host] = types.ObjectValueMust(hostType.AttrTypes, attributes)
		statuses[host] = fleet.Status{State: fleet.Pending, Reason: "imported: the next apply takes the host over"}
	}
	m.ID, m.Hosts, m.Status = types.StringValue(rand.Text()), types.MapValueMust(hostType, hosts), withStatus(m.Status, statuses)
	m.planRef(ctx, &poolModel{Ref: m.Ref}, diags)
	facts := m.Facts.Elements()
	for host := range facts {
		facts[host] = factsEntry(spec.Facts{})
	}
	m.Facts = types.MapValueMust(factsType, facts)
	m.sumCapacity(ctx, diags)
	diags.Append(resp.State.Set(ctx, &m)...)
	resp.State.Raw = withoutUnknowns(resp.State.Raw)
	m.setIdentity(ctx, resp.Identity, diags)
	poolMemory{Imported: true}.save(ctx, resp.Private, diags)
}

func parsePoolID(id string) (string, map[string]transport.Endpoint, error) {
	name, list, _ := strings.Cut(strings.TrimSpace(id), ":")
	if err := spec.CheckName(name); err != nil {
		return "", nil, err
	}
	endpoints := map[string]transport.Endpoint{}
	for entry := range strings.SplitSeq(list, ",") {
		host, target, named := strings.Cut(entry, "=")
		host = strings.TrimSpace(host)
		if _, twice := endpoints[host]; !named || twice || checkHostName(host) != nil {
			return "", nil, fmt.Errorf("%q does not give a new host's name and address", entry)
		}
		var err error
		if endpoints[host], err = parseEndpoint(strings.TrimSpace(target)); err != nil {
			return "", nil, fmt.Errorf("host %q: %w", host, err)
		}
	}
	return name, endpoints, nil
}

func formatEndpoint(endpoint transport.Endpoint) string {
	text := endpoint.Address
	if endpoint.Port != 0 {
		text = net.JoinHostPort(text, strconv.Itoa(endpoint.Port))
	}
	if endpoint.User != "" {
		text = endpoint.User + "@" + text
	}
	return text
}

func parseEndpoint(text string) (transport.Endpoint, error) {
	endpoint := transport.Endpoint{Address: text}
	if at := strings.LastIndex(text, "@"); at >= 0 {
		endpoint.User, endpoint.Address = text[:at], text[at+1:]
		if err := transport.CheckUser(endpoint.User); err != nil {
			return endpoint, err
		}
	}
	if bare, err := netip.ParseAddr(strings.Trim(endpoint.Address, "[]")); err == nil && bare.Is6() {
		endpoint.Address = strings.Trim(endpoint.Address, "[]")
	} else if address, port, err := net.SplitHostPort(endpoint.Address); err == nil {
		number, err := strconv.ParseUint(port, 10, 16)
		if err != nil || number == 0 {
			return endpoint, errors.New("the port is not a number from 1 to 65535")
		}
		endpoint.Address, endpoint.Port = address, int(number)
	}
	return endpoint, transport.CheckAddress(endpoint.Address)
}
