//go:build linux

package guest

import (
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/guest/wire"
)

// ServeUnconfined serves a host from inside an ordinary process, for tests. It
// isolates nothing: commands run on this machine, as this user, in dir. Secrets
// and certificates go to dir/secrets and dir/trust.
//
// The tools are this process's own program, started with wire.InitPath as its
// name, upon which it must call [Main]. ServeUnconfined returns when the host
// hangs up, and kills the commands.
func ServeUnconfined(host io.ReadWriteCloser, dir string) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	children := &reaper{children: map[int]*child{}, ownOnly: true}
	subdir := func(name string) func() (string, error) {
		return func() (string, error) { return filepath.Join(dir, name), os.MkdirAll(filepath.Join(dir, name), 0o755) }
	}
	s := &server{newSandbox: func(setup wire.Setup) (*sandbox, error) {
		return &sandbox{
			user:      user{uid: uint32(os.Getuid()), gid: uint32(os.Getgid()), home: dir},
			allowRoot: setup.AllowRoot, dir: dir, limits: &limits{},
			hostname: setup.Hostname, resolver: setup.Resolver, env: setup.Env,
			machine: machine{
				start:    func(p program) (*child, error) { return p.start(children, syscall.SysProcAttr{}) },
				setNames: func(string, []string) error { return nil },
				initFile: self, secretsDir: subdir("secrets"), trustDir: subdir("trust"),
				processes: func() []int {
					children.mu.Lock()
					defer children.mu.Unlock()
					return slices.Collect(maps.Keys(children.children))
				},
			},
		}, nil
	}}
	defer s.commands.kill(func(*command) bool { return true })
	return s.serve(host, nil)
}
