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
	image    imageConfig
	user     user
	env      []string
	dir      string
	limits   *limits
	launcher *launcher

	mountSecrets func() error
}

func newSandbox(setup wire.Setup, on kernel, children *reaper) (*sandbox, error) {
	unix.Umask(0o022)
	// With this, not even a root workload can read the init's memory or take
	// its descriptors, since it lacks CAP_SYS_PTRACE.
	if err := unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0); err != nil {
		return nil, fmt.Errorf("protect the init: %w", err)
	}
	if on == linux {
		if err := system.AddEntropy(setup.Entropy); err != nil {
			return nil, err
		}
	}
	if err := system.SetNames(setup.Hostname, strings.Fields(setup.Resolver)); err != nil {
		return nil, err
	}
	if err := system.OpenSharedDirs(); err != nil {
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
		image:        image,
		user:         account,
		env:          mergeEnv(defaultEnv(setup.Hostname), image.Env, []string{"HOME=" + account.home}, setup.Env),
		dir:          path.Join("/", cmp.Or(image.WorkingDir, account.home)),
		mountSecrets: sync.OnceValue(mountSecrets),
	}
	if err := account.makeDir(box.dir); err != nil {
		return nil, fmt.Errorf("create the image's working directory: %w", err)
	}
	if box.limits, err = newLimits(on, setup.Pids); err != nil {
		return nil, err
	}
	if on == linux {
		if err := system.SealKernel(); err != nil {
			return nil, err
		}
	}
	if box.launcher, err = newLauncher(children, box.limits); err != nil {
		return nil, err
	}
	return box, nil
}

// resolve takes a relative name from the working directory.
func (s *sandbox) resolve(name string) string {
	if path.IsAbs(name) {
		return name
	}
	return path.Join(s.dir, name)
}

func (s *sandbox) stat(name string) (wire.FileKind, error) {
	info, err := os.Stat(s.resolve(name))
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

func mountSecrets() error {
	return system.Mount("tmpfs", wire.SecretsDir, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, "mode=0755")
}

func (s *sandbox) addSecret(secret wire.Secret) error {
	if !fs.ValidPath(secret.Name) || secret.Name == "." || strings.Contains(secret.Name, "/") {
		return fmt.Errorf("the secret's name %q is not a file name", secret.Name)
	}
	if err := s.mountSecrets(); err != nil {
		return err
	}
	file, err := os.OpenFile(path.Join(wire.SecretsDir, secret.Name), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o400)
	if err != nil {
		return err
	}
	_, err = file.Write(secret.Value)
	return errors.Join(err, file.Chown(int(s.user.uid), int(s.user.gid)), file.Close())
}
