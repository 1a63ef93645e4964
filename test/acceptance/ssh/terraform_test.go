//go:build linux

package ssh_test

import (
	"archive/zip"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/test/harness"
	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
)

const pool = "sandfleet_host_pool.test"

func provider(settings ...string) string {
	return "provider \"sandfleet\" {\n  ssh = {\n" + strings.Join(settings, "\n") + "\n  }\n}\n"
}

func keyFile(key lab.Key) string { return fmt.Sprintf("private_key_file = %q", key.File) }

func poolOfOne(address, arguments string, extra ...string) string {
	return harness.PoolOf([]string{fmt.Sprintf("a = { address = %q, %s }", address, arguments)}, extra...)
}

func TestTerraformRejectsBadSettingsAtPlan(t *testing.T) {
	t.Parallel()
	const key = "-----BEGIN OPENSSH PRIVATE KEY-----\nc2VjcmV0\n-----END OPENSSH PRIVATE KEY-----"
	tf := harness.New(t, provider(`user = "a b"`, `connect_timeout = "10"`, `certificate = "x"`, `certificate_file = "y"`), poolOfOne("192.0.2.200", ""))
	tf.Env = []string{"SANDFLEET_SSH_PRIVATE_KEY_FILE=" + key, "SANDFLEET_BASTION_SSH_PRIVATE_KEY=" + key}
	result := tf.PlanFails(t,
		`ssh.user: "a b" is not a user name`, `ssh.connect_timeout: "10" is not a duration`, "ssh.certificate and ssh.certificate_file are both set",
		"SANDFLEET_SSH_PRIVATE_KEY_FILE: this is a key, not a path", "SANDFLEET_BASTION_SSH_PRIVATE_KEY: the key is damaged")
	if result.Says("c2VjcmV0") {
		t.Errorf("the key is in the error: %s", result)
	}
}

func TestTerraformTrust(t *testing.T) {
	t.Parallel()
	host := lab.NewHost(t, lab.User("plain"))
	right, wrong := lab.ClientKey(t), lab.NewKey(t)
	tf := harness.New(t, provider(`user = "ops"`, keyFile(wrong)), harness.Pool([]*lab.Host{host}))
	tf.ApplyFails(t, host.Address, "log in", `authentication as "ops" failed`, fingerprint(t, wrong.Public), "ssh-agent")

	tf.Write(t, provider(`user = "plain"`, keyFile(right)), harness.Pool([]*lab.Host{host}))
	tf.ApplyFails(t, host.Address, "become root", "plain ALL=(root) NOPASSWD: ALL")

	tf.Write(t, harness.Provider(t), poolOfOne(host.Address, ""))
	tf.ApplyFails(t, host.Address, "unknown host key", fingerprint(t, host.HostKey), "trust_on_first_use")
	host.AssertClean(t)

	tf.Write(t, harness.Provider(t), poolOfOne(host.Address, "", "trust_on_first_use = true"))
	tf.Apply(t)
	first := host.HostKey
	wantText(t, tf.State(t), first)
	if _, err := os.Stat(filepath.Join(tf.Home, ".ssh")); err == nil {
		t.Error("the provider has written to ~/.ssh")
	}

	host.Wipe(t)
	result := tf.Must(t, "plan")
	result.AssertSays(t, "Warning", "host key has changed", fingerprint(t, host.HostKey))
	tf.Run(t, "apply", "-auto-approve")
	wantText(t, tf.State(t), first)
	host.AssertClean(t)

	tf.Write(t, harness.Provider(t), poolOfOne(host.Address, `instance_id = "rebuilt"`, "trust_on_first_use = true"))
	tf.Apply(t)
	wantText(t, tf.State(t), host.HostKey)
	tf.AssertAttributes(t, pool, map[string]string{"status.a.state": "ready"})
}

// One configuration reaches a host through a bastion with pasted values and
// secrets from the environment, and the next with nothing but ~/.ssh.
func TestTerraformThroughABastion(t *testing.T) {
	t.Parallel()
	const passphrase, password = "a-secret-passphrase", "a-secret-password"
	key := keygen(t, "-N", passphrase)
	hosts := lab.NewHosts(t, 2, lab.User("typist"), lab.File("/etc/sudoers.d/typist", "typist ALL=(root) ALL\n", 0o440))
	gate, inner := hosts[0], hosts[1]
	inner.Hide(t)
	inner.Run(t, fmt.Sprintf("echo typist:%s | chpasswd; echo '%s' >>/home/typist/.ssh/authorized_keys", password, publicKey(t, key)))
	bastion := startSSHD(t, gate)

	tf := harness.New(t, `
variable "key" {
  type      = string
  ephemeral = true
}
provider "sandfleet" {
  ssh         = { user = " typist ", private_key = var.key }
  bastion_ssh = { user = "ops", private_key_file = "~/.ssh/id_ed25519" }
}`, poolOfOne(inner.Address, fmt.Sprintf("host_key = %q", " "+inner.HostKey+" root@inner\r\n"),
		fmt.Sprintf("bastion = { address = %q, port = %d }", gate.Address, bastion.port), "trust_on_first_use = true"))
	tf.WriteFile(t, "~/.ssh/id_ed25519", lab.ClientKey(t).Private)
	log := filepath.Join(t.TempDir(), "trace")
	tf.Env = []string{
		"TF_VAR_key=" + strings.ReplaceAll(readFile(t, key), "\n", "\r\n"), "TF_LOG=TRACE", "TF_LOG_PATH=" + log,
		"SANDFLEET_SSH_PASSPHRASE=" + passphrase, "SANDFLEET_SSH_SUDO_PASSWORD=" + password + "\n",
	}
	output := tf.Must(t, "plan", "-out=saved").Text() + tf.Apply(t, "saved").Text()
	before := bastion.count("Accepted publickey")
	output += tf.AssertEmptyPlan(t).Text()
	if logins := bastion.count("Accepted publickey") - before; logins != 1 {
		t.Errorf("a plan logged in to the bastion %d times", logins)
	}
	wantText(t, tf.State(t), gate.HostKey)
	wantText(t, readFile(t, log), "provider.terraform-provider-sandfleet")

	keyLine := func(key string) string { return strings.Split(key, "\n")[4] }
	for where, text := range map[string]string{
		"output": output, "state": tf.State(t), "log": readFile(t, log), "saved plan": unzip(t, filepath.Join(tf.Dir, "saved")),
	} {
		for _, secret := range []string{passphrase, password, keyLine(readFile(t, key)), keyLine(lab.ClientKey(t).Private)} {
			if strings.Contains(text, secret) {
				t.Errorf("the %s holds the secret %s", where, secret)
			}
		}
	}
	tf.Destroy(t)

	tf.Env = nil
	tf.WriteFile(t, "~/.ssh/known_hosts", gate.KnownHosts()+"\n"+inner.KnownHosts()+"\n")
	run(t, exec.Command("ssh-keygen", "-H", "-f", filepath.Join(tf.Home, ".ssh/known_hosts")))
	tf.WriteFile(t, "~/.ssh/config", fmt.Sprintf("User ops\nHost inner\n  HostName %s\n  ProxyJump %s\n", inner.Address, gate.Address))
	tf.Write(t, poolOfOne("inner", ""))
	tf.Apply(t)
	tf.AssertAttributes(t, pool, map[string]string{"status.a.state": "ready"})
}

func unzip(t *testing.T, path string) string {
	t.Helper()
	archive, err := zip.OpenReader(path)
	must(t, err)
	defer archive.Close()
	var all []byte
	for _, file := range archive.File {
		reader, err := file.Open()
		must(t, err)
		content, err := io.ReadAll(reader)
		must(t, err)
		all = append(all, content...)
	}
	return string(all)
}

// The host accepts the connection and says nothing, and SSH would wait an
// hour. So only the signal or the resource's timeout can end these runs.
func TestTerraformStopsWaiting(t *testing.T) {
	t.Parallel()
	server, connected := lab.NewServer(t, lab.UniqueName("mute")), make(chan struct{}, 8)
	server.TCP(t, 22, func(conn net.Conn) {
		connected <- struct{}{}
		_, _ = io.Copy(io.Discard, conn)
	})
	patient := provider(keyFile(lab.ClientKey(t)), `connect_timeout = "1h"`, `boot_timeout = "1h"`)
	tf := harness.New(t, patient, poolOfOne(server.Address, ""))

	apply := tf.Command(t, "apply", "-auto-approve")
	must(t, apply.Start())
	overdue := time.AfterFunc(2*time.Minute, func() { _ = apply.Process.Kill() })
	ended := make(chan error, 1)
	go func() { ended <- apply.Wait() }()
	select {
	case <-connected:
	case err := <-ended:
		t.Fatalf("the apply ended before it connected: %v", err)
	}
	must(t, apply.Process.Signal(os.Interrupt))
	if err := <-ended; err == nil || !overdue.Stop() {
		t.Fatalf("Ctrl-C did not stop the apply: %v", err)
	}

	tf.Write(t, patient, poolOfOne(server.Address, "", `timeouts = { create = "2s" }`))
	tf.ApplyFails(t, server.Address, "timeouts")
	if attributes := tf.Attributes(t, pool); attributes != nil {
		t.Errorf("a failed create left state: %v", attributes)
	}
}
