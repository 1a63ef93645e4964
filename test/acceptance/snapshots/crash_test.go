//go:build linux

package snapshots_test

import (
	"testing"

	"github.com/sandfleet/terraform-provider-sandfleet/test/harness"
	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
)

func TestAPausedSandboxOutlastsItsProfilesSetup(t *testing.T) {
	t.Parallel()
	host, server := lab.NewHost(t), lab.NewServer(t)
	server.TCP(t, 7, nil)
	fleet := harness.Provider(t) + harness.Pool([]*lab.Host{host}, noReserve) + harness.GVisor(t) + harness.Image(t) +
		harness.Policy(`allow = [{ cidrs = ["`+server.Address+`"], ports = [7] }]`,
			`requests = [{ domains = ["api.example.com"], methods = ["GET"], paths = ["/**"], credential = sandfleet_credential.own.ref }]`) + `
		resource "sandfleet_credential" "own" {
			pool = sandfleet_host_pool.test.ref
			name = "own"
		}
		` + profile("drowsy", harness.WithPolicy, `idle = { pause_after = "2s" }`)
	tf := harness.New(t, fleet, profile("test", `setup = { run = ["echo first >note"] }`))
	tf.Apply(t)
	// The first is as quiet as an agent that waits for a model's answer.
	script(t, host, `sandfleet create drowsy --name waiting; sandfleet exec waiting --detach -- sh -c 'sleep 600 | nc %s 7'
		echo token | sandfleet create drowsy --name trusted --credential own=-
		sandfleet create drowsy --name idle
		worker test --name old; prints 1 ask old; sandfleet pause old`, server.Address)
	tf.Write(t, fleet, profile("test", `setup = { run = ["echo second >note"] }`))
	tf.Apply(t)
	script(t, host, `prints 2 ask old; prints first sandfleet exec old -- cat note
		eventually in_state idle paused; sandfleet cp /etc/hostname idle:/tmp/
		eventually in_state idle paused; in_state waiting running; in_state trusted running`)
}

func TestNothingIsLost(t *testing.T) {
	t.Parallel()
	host := lab.NewHost(t, lab.Disk(768))
	harness.New(t, harness.Provider(t), harness.Pool([]*lab.Host{host}, noReserve), harness.GVisor(t), harness.Image(t),
		profile("test"), profile("patient", "idle = {}"), profile("drowsy", `idle = { pause_after = "2s", keep_paused = "1h" }`),
		profile("forgetful", `idle = { keep_paused = "1s" }`)).Apply(t)

	t.Run("processes are killed, and the disk fills", func(t *testing.T) { script(t, host, read(t, "testdata/crashes.sh")) })
	t.Run("only idle sandboxes pause, and expire", func(t *testing.T) {
		script(t, host, `
			echo token >secret
			sandfleet create drowsy --name busy; sandfleet exec busy --detach -- sh -c 'while :; do seq 20000 >/dev/null; sleep 0.1; done'
			sandfleet create drowsy --name watched; sandfleet exec watched -- sleep 600 &
			sandfleet create drowsy --name secretive --secret token=secret
			worker drowsy --name idle
			for count in 1 2; do eventually in_state idle paused; prints $count ask idle; done
			for name in busy watched secretive; do in_state $name running || fail "$name is $(state $name)"; done
			sandfleet events >events; has events 'pause .*idle' resume
			sandfleet kill --all

			sandfleet create forgetful --name brief; sandfleet snapshot create brief --name brief; sandfleet pause brief
			eventually not compgen -G '/var/lib/sandfleet/snapshots/paused/*'
			exits 124 sandfleet exec brief -- true; has err keep_paused
			exits 125 sandfleet create forgetful --from brief`)
	})
	t.Run("forks are all or nothing", func(t *testing.T) {
		script(t, host, `worker test --name source; prints 1 ask source
			sandfleet fork source --count 2 >clones
			while read -r clone; do prints 2 ask "$clone" </dev/null; done <clones
			sandfleet fork source --files-only --json >clone; has clone '"format": 1'
			exits 75 sandfleet fork source --count 25
			running() { [ "$(sandfleet ps | grep -c running)" = "$1" ]; }
			eventually running 4
			sandfleet snapshot ls --json >list; has list '"format": 1'; lacks list '"id"'
			sandfleet kill --all`)
	})
	t.Run("a host is patched", func(t *testing.T) {
		script(t, host, `worker test --name drained; worker test --name paused; sandfleet pause paused
			prints 1 ask drained
			sandfleet drain --pause --wait
			in_state drained paused
			exits 75 sandfleet exec drained -- true`)
		host.Crash(t)
		host.Start(t)
		script(t, host, `sandfleet undrain; eventually in_state drained running; prints 2 ask drained
			in_state paused paused; prints 1 ask paused
			worker patient --name kept; prints 1 ask kept`)
		host.Reboot(t)
		script(t, host, `eventually in_state kept running; prints 2 ask kept; prints '' state drained`)
	})
}
