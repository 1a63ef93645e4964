//go:build linux

package pool

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/sandfleet/terraform-provider-sandfleet/test/harness"
	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
)

func TestOrdinaryTerraform(t *testing.T) {
	t.Parallel()
	host := lab.NewHost(t)
	archive := lab.SaveImage(t, lab.Busybox(t))
	base := impatient(t) + harness.Pool([]*lab.Host{host})
	images := func(versions string) string {
		return fmt.Sprintf(`
			resource "sandfleet_rootfs_image" "each" {
				for_each = %s
				pool     = sandfleet_host_pool.test.ref
				name     = each.key
				source   = %s
				files    = { "/version" = { content = each.value } }
			}`, versions, harness.Upload(archive))
	}
	const first, second = `sandfleet_rootfs_image.each["test"]`, `sandfleet_rootfs_image.each["other"]`
	assertImages := func(t *testing.T, want string) {
		t.Helper()
		if got := host.Run(t, "cd /var/lib/sandfleet/rootfs && echo $(ls) && test -e test.ext4"); got != want {
			t.Errorf("the host has %q, want %q", got, want)
		}
	}
	tf := harness.New(t, base, harness.ImageFrom(archive, `files = { "/version" = { content = "1" } }`))
	tf.Apply(t)

	t.Run("moved into for_each", func(t *testing.T) {
		defer unchanged(t, host)()
		tf.Write(t, base, images(`{ test = 1 }`), "moved {\nfrom = "+image+"\nto = "+first+"\n}")
		tf.Apply(t).AssertSays(t, "0 added, 0 changed, 0 destroyed")
		assertStates(t, tf, first, "a=ready")
	})

	t.Run("-target", func(t *testing.T) {
		tf.Write(t, base, images(`{ test = 2, other = 2 }`))
		tf.Apply(t, "-target="+second).AssertSays(t, "1 added, 0 changed")
		assertImages(t, "other.ext4 test.ext4")
	})

	t.Run("-refresh=false", func(t *testing.T) {
		tf.Write(t, base, images(`{ test = 2 }`))
		tf.Apply(t, "-refresh=false").AssertSays(t, "0 added, 1 changed, 1 destroyed")
		assertImages(t, "test.ext4")
	})

	t.Run("-replace", func(t *testing.T) {
		tf.Apply(t, "-replace="+first).AssertSays(t, "1 added, 0 changed, 1 destroyed")
		assertImages(t, "test.ext4")
		tf.AssertEmptyPlan(t)
	})

	t.Run("-generate-config-out", func(t *testing.T) {
		other := harness.New(t, impatient(t), fmt.Sprintf("import {\nto = %s\nid = %q\n}", pool, "test:a="+host.Address))
		other.WriteFile(t, "~/.ssh/known_hosts", host.KnownHosts())
		other.Must(t, "plan", "-generate-config-out=generated.tf")
		generated, err := os.ReadFile(filepath.Join(other.Dir, "generated.tf"))
		if err != nil || !strings.Contains(string(generated), host.Address) || strings.Contains(string(generated), "hostkey") {
			t.Errorf("want the host, and no decoy: %v\n%s", err, generated)
		}
		other.Apply(t)
		assertStates(t, other, pool, "a=ready")
		assertImages(t, "test.ext4")
	})
}

// The winner's agent collects the loser's upload. Here the test does that, at the worst moment.
func TestTwoFirstAppliesAtOnce(t *testing.T) {
	t.Parallel()
	host := lab.NewHost(t)
	host.WriteFile(t, "/usr/local/bin/sha256sum", "#!/bin/sh\n/usr/bin/sha256sum; rm /opt/sandfleet/*/incoming-*\n", 0o755)
	harness.New(t, impatient(t), harness.Pool([]*lab.Host{host})).ApplyFails(t,
		`host "a": lock the host: another apply is changing it`, `The rollout stopped, because another apply is changing host "a"`)
}

func TestProviderEndsWithTerraform(t *testing.T) {
	t.Parallel()
	host := lab.NewHost(t)
	// The provider is idle, and holds the host's lock, while the provisioner waits.
	tf := harness.New(t, impatient(t), harness.Pool([]*lab.Host{host}), `
		resource "terraform_data" "wait" {
			input = sandfleet_host_pool.test.id
			provisioner "local-exec" { command = "touch waiting; exec sleep 600" }
		}`, harness.Policy("depends_on = [terraform_data.wait]"))
	apply := tf.Command(t, "apply", "-auto-approve")
	if err := apply.Start(); err != nil {
		t.Fatal(err)
	}
	lab.Eventually(t, func() error {
		_, err := os.Stat(filepath.Join(tf.Dir, "waiting"))
		return err
	})
	const locked = "test -e /run/sandfleet/apply.lock && ! flock -n /run/sandfleet/apply.lock true"
	host.Run(t, locked)
	if err := apply.Process.Signal(syscall.SIGKILL); err != nil {
		t.Fatal(err)
	}
	_ = apply.Wait() // it was killed
	lab.Eventually(t, func() error {
		if host.Exec(t, locked).Code == 0 {
			return errors.New("the host is still locked")
		}
		return nil
	})
}
