package provider

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/terraform-plugin-framework/attr"
	"github.com/hashicorp/terraform-plugin-framework/diag"
	"github.com/hashicorp/terraform-plugin-framework/path"
	"github.com/hashicorp/terraform-plugin-framework/provider/schema"
	"github.com/hashicorp/terraform-plugin-framework/tfsdk"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/transport"
)

// sshSetting is one attribute of ssh or bastion_ssh, and its environment variable.
type sshSetting struct {
	name, description string
	secret, boolean   bool
	// rival is another way to give the same thing. Only one of the two may be
	// set, and either attribute overrides both variables.
	rival string
	set   func(string) error
}

func credentialSettings(c *transport.Credentials) []sshSetting {
	return []sshSetting{
		{name: "user", set: trimmed(&c.User, transport.CheckUser),
			description: "User to log in as, unless the host names one. Defaults to `User` in ssh_config, then to the local user."},
		{name: "private_key", rival: "private_key_file", secret: true, set: trimmed(&c.PrivateKey, transport.CheckPrivateKey),
			description: "Private key in OpenSSH or PEM format. Without one, the keys of ssh-agent and ssh_config are offered."},
		{name: "private_key_file", rival: "private_key", set: trimmed(&c.PrivateKeyFile, checkKeyPath),
			description: "Path of the private key, or of the public half of a key in ssh-agent."},
		{name: "passphrase", secret: true, set: oneLine(&c.Passphrase),
			description: "Passphrase of an encrypted private key."},
		{name: "certificate", rival: "certificate_file", set: trimmed(&c.Certificate, transport.CheckCertificate),
			description: "OpenSSH user certificate for the key."},
		{name: "certificate_file", rival: "certificate", set: trimmed(&c.CertificateFile, checkKeyPath),
			description: "Path of the user certificate. A `-cert.pub` file beside the key is found without it."},
		{name: "password", secret: true, set: oneLine(&c.Password),
			description: "Login password, tried after the keys."},
		{name: "agent_socket", set: trimmed(&c.AgentSocket, nil),
			description: "Socket of ssh-agent, or `none`. Defaults to `IdentityAgent` in ssh_config, then to `SSH_AUTH_SOCK`."},
	}
}

func hostSettings(c *transport.Config) []sshSetting {
	return append(credentialSettings(&c.Host),
		sshSetting{name: "sudo_password", secret: true, set: oneLine(&c.SudoPassword),
			description: "Password for sudo. It is sent only when sudo asks for it."},
		sshSetting{name: "sudo", boolean: true, set: negated(&c.NoSudo),
			description: "Whether a user other than root tries sudo. Turn it off for an account that only plans, to keep it out of sudo's log. Defaults to `true`."},
		sshSetting{name: "config_file", set: trimmed(&c.ConfigFile, nil),
			description: "File to read in place of `~/.ssh/config` and `/etc/ssh/ssh_config`, or `none`."},
		sshSetting{name: "known_hosts_file", set: trimmed(&c.KnownHostsFile, nil),
			description: "File to read in place of the known_hosts files that OpenSSH would use. It is never written."},
		sshSetting{name: "connect_timeout", set: duration(&c.ConnectTimeout),
			description: fmt.Sprintf("How long a login may take, and how long a connected host may stay silent. Defaults to `%s`.", transport.DefaultConnectTimeout)},
		sshSetting{name: "boot_timeout", set: duration(&c.BootTimeout),
			description: fmt.Sprintf("How long apply waits for a new host to come up. Defaults to `%.0fm`.", transport.DefaultBootTimeout.Minutes())},
	)
}

func sshAttributes() map[string]schema.Attribute {
	return map[string]schema.Attribute{
		"ssh": sshAttribute("ssh", hostSettings(new(transport.Config)),
			"How to log in to hosts. Whatever is left out comes from ssh-agent and `~/.ssh/config`, as for `ssh`."),
		"bastion_ssh": sshAttribute("bastion_ssh", credentialSettings(new(transport.Credentials)),
			"How to log in to a pool's bastion and to `ProxyJump` hosts. Without a key here, the key in `ssh` is offered first; its password never is."),
	}
}

func sshAttribute(block string, settings []sshSetting, description string) schema.Attribute {
	attributes := map[string]schema.Attribute{}
	for _, s := range settings {
		description := fmt.Sprintf("%s Environment variable: `%s`.", s.description, sshVariable(block, s.name))
		if s.boolean {
			attributes[s.name] = schema.BoolAttribute{Optional: true, MarkdownDescription: description}
		} else {
			attributes[s.name] = schema.StringAttribute{Optional: true, Sensitive: s.secret, MarkdownDescription: description}
		}
	}
	return schema.SingleNestedAttribute{Optional: true, Attributes: attributes, MarkdownDescription: description}
}

func sshVariable(block, name string) string {
	return strings.ToUpper("sandfleet_" + block + "_" + name)
}

func sshConfig(ctx context.Context, config tfsdk.Config) (transport.Config, diag.Diagnostics) {
	var (
		result transport.Config
		diags  diag.Diagnostics
	)
	read := func(block string, settings []sshSetting) {
		var object types.Object
		diags.Append(config.GetAttribute(ctx, path.Root(block), &object)...)
		result.Unknown = result.Unknown || object.IsUnknown()
		for _, value := range object.Attributes() {
			result.Unknown = result.Unknown || value.IsUnknown()
		}
		for _, s := range settings {
			if err := s.read(block, object.Attributes()); err != nil {
				diags.AddAttributeError(path.Root(block).AtName(s.name), "Invalid SSH setting", err.Error()+".")
			}
		}
	}
	read("ssh", hostSettings(&result))
	read("bastion_ssh", credentialSettings(&result.Bastion))
	return result, diags
}

// read takes the attribute, or else its variable. An empty one counts as unset.
func (s sshSetting) read(block string, attributes map[string]attr.Value) error {
	value, rival := settingText(attributes[s.name]), settingText(attributes[s.rival])
	source, rivalSource := block+"."+s.name, block+"."+s.rival
	if value == "" && rival == "" {
		source, rivalSource = sshVariable(block, s.name), sshVariable(block, s.rival)
		value, rival = os.Getenv(source), os.Getenv(rivalSource)
	}
	switch {
	case value == "":
		return nil
	case rival != "" && s.name < s.rival:
		return fmt.Errorf("%s and %s are both set: keep one", source, rivalSource)
	}
	if err := s.set(value); err != nil {
		return fmt.Errorf("%s: %w", source, err)
	}
	return nil
}

func settingText(value attr.Value) string {
	switch value := value.(type) {
	case types.String:
		return value.ValueString()
	case types.Bool:
		if !value.IsNull() && !value.IsUnknown() {
			return value.String()
		}
	}
	return ""
}

func trimmed(field *string, check func(string) error) func(string) error {
	return func(text string) error {
		if *field = strings.TrimSpace(text); check != nil {
			return check(*field)
		}
		return nil
	}
}

// trimSecret drops the byte order mark and the line end that file() brings along.
// Blanks may be part of a secret.
func trimSecret(text string) string {
	return strings.TrimRight(strings.TrimPrefix(text, "\ufeff"), "\r\n")
}

func oneLine(field *string) func(string) error {
	return func(text string) error {
		if *field = trimSecret(text); strings.ContainsAny(*field, "\r\n") {
			return errors.New("expected a single line")
		}
		return nil
	}
}

func negated(field *bool) func(string) error {
	return func(text string) error {
		on, err := strconv.ParseBool(strings.TrimSpace(text))
		if *field = !on; err != nil {
			return fmt.Errorf("%q is neither true nor false", text)
		}
		return nil
	}
}

func duration(field *time.Duration) func(string) error {
	return func(text string) (err error) {
		if *field, err = time.ParseDuration(strings.ToLower(strings.TrimSpace(text))); err != nil || *field < time.Second {
			return fmt.Errorf(`%q is not a duration of a second or more, such as "30s" or "5m"`, text)
		}
		return nil
	}
}

// checkKeyPath keeps a key that was given as a path out of the error for a missing file.
func checkKeyPath(text string) error {
	const base64Begin = "LS0tLS1CRUdJTi" // "-----BEGIN", as CI systems wrap it
	if strings.HasPrefix(text, base64Begin) || strings.Contains(text, "PRIVATE KEY") || strings.Contains(text, "\n") || strings.Contains(text, " AAAA") {
		return errors.New("this is a key, not a path: use the attribute without _file")
	}
	return nil
}
