//go:build linux

package guest

import (
	"fmt"
	"os"
	"path"
	"slices"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/guest/wire"
)

// trust writes added.pem, which holds the certificates, and bundle.pem, which
// holds the image's roots as well. A variable that the image, the profile or
// the caller set has its file added to the bundle, and then names the bundle.
func (s *sandbox) trust(certificates []byte) error {
	dir, err := s.trustDir()
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	var sources []string
	if i := slices.IndexFunc(wire.SystemRoots, isRoots); i >= 0 {
		sources = append(sources, wire.SystemRoots[i])
	}
	bundleFile, given := path.Join(dir, "bundle.pem"), mergeEnv(s.image.Env, s.env)
	var env []string
	for _, name := range wire.TrustVariables {
		if file := getenv(given, name); file != bundleFile && isRoots(file) && !slices.Contains(sources, file) {
			sources = append(sources, file)
		}
		env = append(env, name+"="+bundleFile)
	}
	var bundle []byte
	for _, file := range sources {
		roots, _ := os.ReadFile(file) // without it, its servers are refused
		bundle = append(append(bundle, roots...), '\n')
	}
	for file, content := range map[string][]byte{bundleFile: append(bundle, certificates...), path.Join(dir, "added.pem"): certificates} {
		if err = os.WriteFile(file+".new", content, 0o644); err == nil {
			err = os.Rename(file+".new", file)
		}
		if err != nil {
			return fmt.Errorf("write the trusted certificates: %w", err)
		}
	}
	s.trustEnv = env
	return nil
}

// isRoots accepts a file that everyone may read, since the bundle is one.
func isRoots(file string) bool {
	info, err := os.Stat(file)
	return err == nil && info.Mode().IsRegular() && info.Mode()&0o004 != 0 && info.Size() <= wire.MaxRoots
}
