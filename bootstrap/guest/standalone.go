//go:build linux

package guest

import (
	"cmp"
	"fmt"
	"os"
	"os/signal"
	"path"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/guest/system"
)

// stopGrace is how long the entrypoint has between SIGTERM and the halt.
const stopGrace = 10 * time.Second

// runStandalone runs the image's entrypoint on the console, as a container
// engine would: as the image's user, even where that is root.
func runStandalone(options system.Options) error {
	hostname := cmp.Or(options.Hostname, "sandfleet")
	var resolvers []string
	for _, address := range options.Resolvers {
		resolvers = append(resolvers, address.String())
	}
	if err := system.SetNames(hostname, resolvers); err != nil {
		return err
	}
	if err := system.OpenSharedDirs(); err != nil {
		return err
	}
	entrypoint, err := standaloneProgram(options, hostname)
	if err != nil {
		return err
	}

	children := startReaper()
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, syscall.SIGINT, syscall.SIGTERM)
	// Ctrl-Alt-Del, which is how Firecracker asks a guest to stop, becomes SIGINT.
	if err := unix.Reboot(unix.LINUX_REBOOT_CMD_CAD_OFF); err != nil {
		return fmt.Errorf("take over Ctrl-Alt-Del: %w", err)
	}
	started, err := entrypoint.start(children, syscall.SysProcAttr{})
	if err != nil {
		return err
	}
	select {
	case <-started.exited:
	case <-stop:
		_ = started.signal(syscall.SIGTERM)
		time.AfterFunc(stopGrace, func() { _ = started.signal(syscall.SIGKILL) })
		<-started.exited
	}
	report("exit status %d", started.exit.Code)
	return nil
}

func standaloneProgram(options system.Options, hostname string) (program, error) {
	image, err := readImageConfig()
	if err != nil {
		return program{}, err
	}
	account, err := readAccounts().lookUp(image.User)
	if err != nil {
		return program{}, err
	}
	if len(options.Args) > 0 {
		image.Cmd = options.Args
	}
	p := program{
		args:  slices.Concat(image.Entrypoint, image.Cmd),
		env:   mergeEnv(defaultEnv(hostname), []string{"HOME=" + cmp.Or(account.home, "/")}, image.Env),
		dir:   path.Join("/", image.WorkingDir),
		user:  account,
		stdio: [3]uintptr{0, 1, 2},
	}
	// So that the user can open /dev/stdout. A machine may have no console.
	_ = os.Stdout.Chown(int(account.uid), int(account.gid))
	return p, account.makeDir(p.dir)
}
