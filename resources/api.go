package resources

import (
	"cmp"
	"maps"
	"net"
	"slices"
	"strconv"

	"github.com/hashicorp/terraform-plugin-framework-validators/int64validator"
	"github.com/hashicorp/terraform-plugin-framework-validators/mapvalidator"
	"github.com/hashicorp/terraform-plugin-framework-validators/stringvalidator"
	"github.com/hashicorp/terraform-plugin-framework/path"
	"github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
	"github.com/hashicorp/terraform-plugin-framework/schema/validator"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/fleet"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

const httpsPort = 443

func newAPI() resource.Resource {
	return &member[apiModel, *apiModel]{
		kind:        spec.KindAPI,
		typeName:    "api",
		defaultName: "api",
		description: "A network API for sandboxes, which E2B's SDKs use unchanged. Every host serves it over TLS, and answers for any sandbox of the pool. " +
			"A caller needs the key of a `sandfleet_tenant`. It is ready on a host once a sandbox has been created, used and killed through it there. " +
			"See the [API guide](../guides/api.md).",
		attributes: apiAttributes,
	}
}

func apiAttributes() map[string]schema.Attribute {
	withCertificate := stringvalidator.AlsoRequires(path.MatchRoot("certificate"))
	return map[string]schema.Attribute{
		"domain": schema.StringAttribute{Required: true, Validators: parsed(spec.ParseAPIDomain),
			MarkdownDescription: "The API is at `api.DOMAIN`, and a sandbox's port at `PORT-ID.DOMAIN`. Point `*.DOMAIN` at the hosts, or at a TCP load balancer before them. " +
				"Untrusted code serves pages there, so use a domain that shares no cookies with your other sites."},
		"port": schema.Int64Attribute{Optional: true, Validators: []validator.Int64{int64validator.Between(1, 65535)},
			MarkdownDescription: "The TCP port for clients, and for the hosts to reach each other. Defaults to `443`."},
		"listen_address": schema.StringAttribute{Optional: true, Validators: parsed(spec.ParseListenAddress),
			MarkdownDescription: "The one IP address to listen on. Defaults to all of a host's."},
		"host_addresses": schema.MapAttribute{Optional: true, ElementType: types.StringType,
			Validators:          []validator.Map{mapvalidator.NoNullValues(), mapvalidator.ValueStringsAre(parsed(spec.ParsePeerAddress)...)},
			MarkdownDescription: "Where the other hosts, and clients without DNS, reach a host, by its name in the pool. Defaults to the host's `address`."},
		"default_profile": schema.StringAttribute{Optional: true, Validators: refTo("a profile", spec.KindProfile),
			MarkdownDescription: "The `ref` of the profile for a client that names no template, and for the proof. Defaults to a tenant's only profile."},
		"certificate": schema.StringAttribute{Optional: true, Validators: parsed(spec.ParseCertificates),
			MarkdownDescription: "A PEM certificate for `*.DOMAIN`, followed by its chain. Without one, each host issues and renews its own."},
		"private_key_wo": schema.StringAttribute{Optional: true, Sensitive: true, WriteOnly: true,
			Validators:          []validator.String{withCertificate, stringvalidator.ConflictsWith(path.MatchRoot("private_key_file"))},
			MarkdownDescription: "The certificate's key, as PEM. It is in no plan and no state, and is sent whenever the certificate changes. Needs Terraform or OpenTofu 1.11."},
		"private_key_file": schema.StringAttribute{Optional: true, Validators: []validator.String{withCertificate},
			MarkdownDescription: "A file with that key, on the machine that runs Terraform."},

		"url": schema.StringAttribute{Computed: true, MarkdownDescription: "`https://api.DOMAIN`, with the port."},
		"ca_certificates": schema.StringAttribute{Computed: true,
			MarkdownDescription: "What clients must trust, as PEM: one authority for each host, good only for `domain` and that host's address. Empty with `certificate`."},
		"env": schema.MapAttribute{Computed: true, ElementType: types.StringType,
			MarkdownDescription: "The environment variables that a client needs besides `E2B_API_KEY`, if there is wildcard DNS."},
		"env_without_dns": schema.MapAttribute{Computed: true, ElementType: types.StringType,
			MarkdownDescription: "The same for a client with no DNS for `domain`. It sends everything through the first host."},
		"hosts": schema.MapNestedAttribute{Computed: true, MarkdownDescription: "The hosts that serve the API, by name.",
			NestedObject: schema.NestedAttributeObject{Attributes: map[string]schema.Attribute{
				"address": schema.StringAttribute{Computed: true, MarkdownDescription: "Where it is reached."},
				"pin":     schema.StringAttribute{Computed: true, MarkdownDescription: "The SHA-256 of its public key. The IDs of its sandboxes start with the first 12 digits."},
			}}},
	}
}

type apiModel struct {
	common
	Domain         string            `tfsdk:"domain"`
	Port           *int              `tfsdk:"port"`
	ListenAddress  *string           `tfsdk:"listen_address"`
	HostAddresses  map[string]string `tfsdk:"host_addresses"`
	DefaultProfile *string           `tfsdk:"default_profile"`
	Certificate    *string           `tfsdk:"certificate"`
	PrivateKey     *string           `tfsdk:"private_key_wo"`
	PrivateKeyFile *string           `tfsdk:"private_key_file"`

	URL           types.String `tfsdk:"url"`
	Authorities   types.String `tfsdk:"ca_certificates"`
	Env           types.Map    `tfsdk:"env"`
	EnvWithoutDNS types.Map    `tfsdk:"env_without_dns"`
	Hosts         types.Map    `tfsdk:"hosts"`
}

// spec has the peers only once Hosts is known.
func (m *apiModel) spec(s *step) spec.API {
	return spec.API{
		Domain: clean(spec.ParseAPIDomain, &m.Domain), Port: or(m.Port, httpsPort), ListenAddress: clean(spec.ParseListenAddress, m.ListenAddress),
		DefaultProfile: clean(spec.ParseRef, m.DefaultProfile).Name, Certificate: clean(spec.ParseCertificates, m.Certificate), Peers: m.peers(s),
	}
}

func (m *apiModel) Plan(s *step, prior *apiModel) any {
	m.checkCertificate(s)
	m.checkHostAddresses(s)
	if !m.samePeers(s, prior) {
		m.Hosts, m.Authorities = types.MapUnknown(apiHostType), types.StringUnknown()
	}
	if m.setOutputs(s); m.Hosts.IsUnknown() {
		return nil
	}
	return m.spec(s)
}

func (m *apiModel) Goal(s *step, prior *apiModel) (fleet.Goal, error) {
	key, err := m.givenKey(s)
	if err != nil {
		return fleet.Goal{}, err
	}
	if m.Hosts.IsUnknown() {
		if err := m.collectPeers(s, prior); err != nil {
			return fleet.Goal{}, err
		}
	}
	m.setOutputs(s)
	api := m.spec(s)
	goal := fleet.Goal{Identity: api, Spec: api, Secrets: spec.APISecrets{PrivateKey: key}}
	if prior != nil {
		// Hosts that disagree about their peers cannot serve each other's sandboxes,
		// and a new list of peers interrupts nothing.
		before := prior.spec(s)
		before.Peers = api.Peers
		goal.Urgent = spec.Hash(before) == spec.Hash(api)
	}
	return goal, nil
}

// setOutputs fills in what clients need.
func (m *apiModel) setOutputs(s *step) {
	api := m.spec(s)
	withPort := func(host string) string { return net.JoinHostPort(host, strconv.Itoa(api.Port)) }
	domain := api.Domain
	if api.Port != httpsPort {
		domain = withPort(domain)
	}
	m.URL = types.StringValue("https://api." + domain)
	env := map[string]string{"E2B_DOMAIN": domain}
	m.Env, _ = types.MapValueFrom(s.ctx, types.StringType, env)
	if m.Certificate != nil {
		m.Authorities = types.StringValue("")
	}
	if m.EnvWithoutDNS = types.MapUnknown(types.StringType); m.Hosts.IsUnknown() {
		return
	}
	// A given certificate has no host's address, so the client needs one name.
	direct := m.URL.ValueString()
	if m.Certificate == nil && len(api.Peers) > 0 {
		direct = "https://" + withPort(api.Peers[0].Address)
	}
	env["E2B_API_URL"], env["E2B_SANDBOX_URL"] = direct, direct
	m.EnvWithoutDNS, _ = types.MapValueFrom(s.ctx, types.StringType, env)
}

func (m *apiModel) checkHostAddresses(s *step) {
	hosts := fields(s.ctx, m.Pool)["hosts"]
	for _, name := range slices.Sorted(maps.Keys(m.HostAddresses)) {
		if !hosts.IsUnknown() && elements(hosts)[name] == nil {
			s.diags.AddAttributeError(path.Root("host_addresses").AtMapKey(name), "Unknown host", "The pool has no host named "+strconv.Quote(name)+". Use the keys of its hosts.")
		}
	}
}

func (m *apiModel) addressOf(s *step, name string) string {
	return clean(spec.ParsePeerAddress, new(cmp.Or(m.HostAddresses[name], s.pool.Hosts[name].Address)))
}
