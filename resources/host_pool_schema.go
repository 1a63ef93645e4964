package resources

import (
	"context"
	"fmt"
	"strings"

	"github.com/hashicorp/terraform-plugin-framework-validators/int64validator"
	"github.com/hashicorp/terraform-plugin-framework-validators/listvalidator"
	"github.com/hashicorp/terraform-plugin-framework-validators/mapvalidator"
	"github.com/hashicorp/terraform-plugin-framework-validators/stringvalidator"
	"github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
	"github.com/hashicorp/terraform-plugin-framework/schema/validator"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/transport"
)

const deliveryUpload = "upload"

// defaultReserve is left to the host's own services, the agent among them.
var defaultReserve = spec.Shape{MemoryMiB: 512, DiskMiB: 1024}

func (*hostPool) Schema(ctx context.Context, _ resource.SchemaRequest, resp *resource.SchemaResponse) {
	resp.Schema = schema.Schema{
		Version: poolSchemaVersion,
		MarkdownDescription: "Linux machines, reached over SSH, that run sandboxes. The pool delivers the agent to each, and reports what each has. " +
			"A host needs sshd, `sh`, systemd, and root or sudo. Removing a host, or the pool, takes everything of ours off it.",
		Attributes: map[string]schema.Attribute{
			"name": schema.StringAttribute{Required: true, Validators: checked(spec.CheckName),
				MarkdownDescription: "Name of the pool: lower-case letters, digits, `.`, `_` and `-`."},
			"hosts":   hostsAttribute(),
			"bastion": schema.SingleNestedAttribute{Optional: true, Attributes: endpointAttributes("bastion_ssh"), MarkdownDescription: "Jump host, through which all hosts are reached over one connection."},
			"trust_on_first_use": schema.BoolAttribute{Optional: true,
				MarkdownDescription: "Whether to accept and pin the key of a host or bastion that has no `host_key` and is not in known_hosts. Defaults to `false`."},
			"require": requireAttribute(),
			"reserve": schema.SingleNestedAttribute{Optional: true, Attributes: shapeAttributes(spec.Shape{}, defaultReserve),
				MarkdownDescription: "What each host keeps for itself. Sandboxes are never admitted into it."},
			"rollout": rolloutAttribute(),
			"access":  accessAttribute(),
			"network": networkAttribute(),
			"delivery": schema.StringAttribute{Optional: true, Validators: []validator.String{stringvalidator.OneOf("download", deliveryUpload)},
				MarkdownDescription: "`download`, the default, has hosts fetch URLs and registry images themselves. " +
					"`upload` fetches them where Terraform runs, with that machine's proxy and authorities, and sends them over SSH."},
			"proxy": schema.StringAttribute{Optional: true, Validators: parsed(spec.ParseURL),
				MarkdownDescription: "HTTP proxy for the hosts' downloads. Sandboxes do not use it."},
			"ca_certificates": schema.StringAttribute{Optional: true, Validators: parsed(spec.ParseCertificates),
				MarkdownDescription: "PEM certificates that hosts trust besides their own, for downloads and for the servers in a policy's `requests`."},
			"timeouts": timeoutsAttribute(ctx),

			"id": schema.StringAttribute{Computed: true, MarkdownDescription: "Random token that marks the hosts as this pool's."},
			"ref": schema.ObjectAttribute{Computed: true, AttributeTypes: refType.AttrTypes,
				MarkdownDescription: "Opaque value for the `pool` argument of other resources. It holds no secret."},
			"status": statusAttribute("each host stands", "`ready`, `drained`"),
			"facts":  factsAttribute(),
			"capacity": schema.SingleNestedAttribute{Computed: true, Attributes: totalAttributes(),
				MarkdownDescription: "What sandboxes may use in all: the sum over the hosts that have joined and are not drained, less `reserve` on each. " +
					"These are totals: `disk_mib` counts each disk's whole size, whatever is on it. For what is free now, use the `sandfleet_capacity` data source."},
		},
	}
}

func endpointAttributes(credentials string) map[string]schema.Attribute {
	return map[string]schema.Attribute{
		"address": schema.StringAttribute{Required: true, Validators: checkedTrimmed(transport.CheckAddress),
			MarkdownDescription: "IP address, DNS name, or a `Host` of `~/.ssh/config`."},
		"port": schema.Int64Attribute{Optional: true, Validators: []validator.Int64{int64validator.Between(1, 65535)},
			MarkdownDescription: "SSH port. Defaults to `Port` in ssh_config, then to `22`."},
		"user": schema.StringAttribute{Optional: true, Validators: checkedTrimmed(transport.CheckUser),
			MarkdownDescription: fmt.Sprintf("User to log in as, in place of the provider's `%s.user`.", credentials)},
		"host_key": schema.StringAttribute{Optional: true, Validators: parsed(transport.NormalizeHostKey),
			MarkdownDescription: "Public key that the machine must show, such as `ssh-ed25519 AAAA...`. Without it, known_hosts decides, and that key is then pinned in the state."},
	}
}

func checkedTrimmed(check func(string) error) []validator.String {
	return checked(func(text string) error { return check(strings.TrimSpace(text)) })
}

func hostsAttribute() schema.MapNestedAttribute {
	attributes := endpointAttributes("ssh")
	attributes["instance_id"] = schema.StringAttribute{Optional: true,
		MarkdownDescription: "Anything that changes when the machine at this address is replaced. A change drops the pinned key, and sets the host up again."}
	attributes["labels"] = schema.MapAttribute{Optional: true, ElementType: types.StringType, Validators: []validator.Map{mapvalidator.NoNullValues()},
		MarkdownDescription: "Your own labels, for each resource's `selector`. `sandfleet status` shows them."}
	attributes["drain"] = schema.BoolAttribute{Optional: true,
		MarkdownDescription: "Whether the host refuses new sandboxes. Running ones finish, and the host still gets every change."}
	return schema.MapNestedAttribute{
		Required:            true,
		MarkdownDescription: "The machines, by a name of your choice. Renaming one leaves its sandboxes and images alone.",
		Validators:          []validator.Map{mapvalidator.NoNullValues(), mapvalidator.KeysAre(checked(checkHostName)...)},
		NestedObject:        schema.NestedAttributeObject{Attributes: attributes},
	}
}

func checkHostName(name string) error {
	if name == "" || spec.Printable(name) != name {
		return fmt.Errorf("%q cannot name a host: use printable text, with no space at either end", name)
	}
	return nil
}

func requireAttribute() schema.Attribute {
	attributes := shapeAttributes(spec.Shape{}, spec.Shape{})
	attributes["kvm"] = schema.BoolAttribute{Optional: true, MarkdownDescription: "Whether `/dev/kvm` must be usable."}
	attributes["architecture"] = schema.StringAttribute{Optional: true, Validators: []validator.String{stringvalidator.OneOf(spec.Architectures()...)},
		MarkdownDescription: "`amd64` or `arm64`."}
	return schema.SingleNestedAttribute{Optional: true, Attributes: attributes,
		MarkdownDescription: "The least that a host must have, as `facts` measures it. A host with less fails."}
}

func rolloutAttribute() schema.Attribute {
	return schema.SingleNestedAttribute{
		Optional:            true,
		MarkdownDescription: "How changes reach the hosts, for all resources of the pool together. The first batch is always one host.",
		Attributes: map[string]schema.Attribute{
			"batch_percent": schema.Int64Attribute{Optional: true, Validators: []validator.Int64{int64validator.Between(1, 100)},
				MarkdownDescription: fmt.Sprintf("Share of the hosts that change at once. Defaults to `%d`.", defaultBatchPercent)},
			"max_failed_hosts": amountAttribute("How many hosts may fail in one apply with only a warning. One more stops the rollout.", 0, 0),
			"drain_timeout": schema.StringAttribute{Optional: true, Validators: parsed(spec.ParseDuration),
				MarkdownDescription: "How long a host that is removed from the pool waits for its running sandboxes. It waits as long for pods on gVisor, and stays if some are left. A destroy does not wait. Defaults to `1m`."},
		},
	}
}

func accessAttribute() schema.Attribute {
	return schema.SingleNestedAttribute{
		Optional:            true,
		MarkdownDescription: "Who may use the hosts besides root. A group that does not exist is created, and is deleted with the pool.",
		Attributes: map[string]schema.Attribute{
			"group": schema.StringAttribute{Optional: true, Validators: checked(spec.CheckGroup), MarkdownDescription: "Its members may run sandboxes."},
			"read_only_group": schema.StringAttribute{Optional: true, Validators: checked(spec.CheckGroup),
				MarkdownDescription: "Its members may read the host's status, and so run `terraform plan` without sudo."},
		},
	}
}

func networkAttribute() schema.Attribute {
	return schema.SingleNestedAttribute{
		Optional:            true,
		MarkdownDescription: "The network between sandboxes and their gateway, on hosts that have an egress policy.",
		Attributes: map[string]schema.Attribute{
			"subnet": schema.StringAttribute{Optional: true, Validators: parsed(spec.ParseSubnet),
				MarkdownDescription: fmt.Sprintf("IPv4 range that must not overlap a route of the hosts. Defaults to `%s`; a host that already uses `%s` keeps that.",
					spec.DefaultSubnet, spec.FormerDefaultSubnet)},
			"dns_servers": schema.ListAttribute{Optional: true, ElementType: types.StringType,
				Validators:          []validator.List{listvalidator.NoNullValues(), listvalidator.ValueStringsAre(parsed(spec.ParseDNSServer)...)},
				MarkdownDescription: "Servers that resolve allowed names. Defaults to each host's own."},
			"proxy": schema.StringAttribute{Optional: true, Validators: parsed(spec.ParseNetworkProxy),
				MarkdownDescription: "An HTTP proxy, such as `http://USER@proxy.example.com:3128`, through which connections to allowed names leave, with CONNECT. " +
					"Its password is the provider's `proxy_password`. See [company networks](../guides/egress.md#company-networks)."},
			"no_proxy": schema.ListAttribute{Optional: true, ElementType: types.StringType,
				Validators:          []validator.List{listvalidator.NoNullValues(), listvalidator.ValueStringsAre(parsed(spec.ParseNoProxy)...)},
				MarkdownDescription: "Names that hosts resolve and reach without `proxy`. `example.com` includes the names below it, and `*.example.com` is only those."},
		},
	}
}
