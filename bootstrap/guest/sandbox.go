//go:build linux

package guest

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/guest/system"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/guest/wire"
)

// sandbox is a guest that has been set up.
type sandbox struct {
	traits    wire.Traits
	image     imageConfig
	user      user
	allowRoot bool
	dir       string
	limits    *limits
	machine

	// mu guards what changes while the sandbox runs.
	mu                 sync.Mutex
	hostname, resolver string
	// A command's environment is the image's, then env, then trustEnv.
	trustEnv, env []string
}

// machine is how a sandbox reaches the system around it. [ServeUnconfined]
// replaces each part with one that is harmless on an ordinary machine.
type machine struct {
	// start starts a process of the workload.
	start     func(program) (*child, error)
	processes func() []int
	setNames  func(hostname string, resolvers []string) error
	// initFile is this program, which doubles as the tools.
	initFile string
	// secretsDir and trustDir prepare a directory in memory, and return its path.
	secretsDir, trustDir func() (string, error)
}

func newSandbox(setup wire.Setup, children *reaper) (*sandbox, error) {
	if err := prepareSystem(setup); err != nil {
		return nil, err
	}
	image, err := readImageConfig()
	if err != nil {
		return nil, err
	}
	account, err := sandboxUser(setup.User, image)
	if err != nil {
		return nil, err
	}
	box := &sandbox{
		traits: *setup.Traits, image: image, user: account, allowRoot: setup.AllowRoot,
		dir:      path.Join("/", cmp.Or(image.WorkingDir, account.home)),
		hostname: setup.Hostname, resolver: setup.Resolver, env: setup.Env,
	}
	if err := account.makeDir(box.dir); err != nil {
		return nil, fmt.Errorf("create the image's working directory: %w", err)
	}
	if setup.AllowRoot && box.traits.SharedKernel == nil {
		allowSudo(account)
	}
	if box.limits, err = newLimits(box.traits.Cgroup, int64(setup.Pids)); err != nil {
		return nil, err
	}
	if box.traits.OwnKernel {
		if err := system.SealKernel(); err != nil {
			return nil, err
		}
	}
	launcher, err := newLauncher(children, box.limits, setup)
	box.machine = machine{
		start: launcher.start, processes: otherProcesses, setNames: system.SetNames,
		initFile: wire.InitPath, secretsDir: inMemory(wire.SecretsDir), trustDir: inMemory(wire.TrustDir),
	}
	return box, err
}

func prepareSystem(setup wire.Setup) error {
	unix.Umask(0o022)
	// With this, not even a root workload can read the init's memory or take
	// its descriptors, since it lacks CAP_SYS_PTRACE.
	if err := unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0); err != nil {
		return fmt.Errorf("protect the init: %w", err)
	}
	if setup.Traits.SharedKernel != nil {
		if err := system.BindShares(); err != nil {
			return err
		}
	}
	if setup.Traits.CoveredTmp {
		_ = unix.Unmount("/tmp", unix.MNT_DETACH) // a /tmp with files in it is not covered
	}
	if setup.Traits.OwnKernel {
		if err := system.AddEntropy(setup.Entropy); err != nil {
			return err
		}
	}
	if err := system.SetNames(setup.Hostname, strings.Fields(setup.Resolver)); err != nil {
		return err
	}
	return system.OpenSharedDirs()
}

// inMemory mounts a tmpfs on dir when it is first needed.
func inMemory(dir string) func() (string, error) {
	return sync.OnceValues(func() (string, error) {
		return dir, system.Mount("tmpfs", dir, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, "mode=0755")
	})
}

// environment is that of a command which u runs.
func (s *sandbox) environment(u user) []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	home := []string{"HOME=" + u.home}
	env := mergeEnv(defaultEnv(s.hostname), s.image.Env, home, s.env, s.trustEnv)
	if u.uid != s.user.uid { // a HOME from the profile is the sandbox's user's
		env = mergeEnv(env, home)
	}
	return env
}

func (s *sandbox) setEnv(env []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.env = mergeEnv(s.env, env)
}

// resolve takes a relative name from u's working directory.
func (s *sandbox) resolve(u user, name wire.Text) string {
	if path.IsAbs(string(name)) {
		return string(name)
	}
	if u.uid != s.user.uid && s.image.WorkingDir == "" {
		return path.Join(u.home, string(name))
	}
	return path.Join(s.dir, string(name))
}

func (s *sandbox) stat(name wire.Text) (wire.FileKind, error) {
	info, err := os.Stat(s.resolve(s.user, name))
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return wire.Missing, nil
	case err != nil:
		return "", err
	case info.IsDir():
		return wire.Directory, nil
	default:
		return wire.File, nil
	}
}

func (s *sandbox) addSecret(secret wire.Secret) error {
	if !fs.ValidPath(secret.Name) || secret.Name == "." || strings.Contains(secret.Name, "/") {
		return fmt.Errorf("the secret's name %q is not a file name", secret.Name)
	}
	dir, err := s.secretsDir()
	if err != nil {
		return err
	}
	file, err := os.OpenFile(path.Join(dir, secret.Name), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o400)
	if err != nil {
		return err
	}
	_, err = file.Write(secret.Value)
	return errors.Join(err, file.Chown(int(s.user.uid), int(s.user.gid)), file.Close())
}
