//go:build linux

package credential

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/layout"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/store"
)

// A container has no init of ours to write its certificates, so it mounts a
// directory of the host's. bundleSource is what that directory is made from.
type bundleSource struct {
	Policy string `json:"policy"`
	// Roots are those of the container's image, as PEM.
	Roots []byte `json:"roots"`
}

func bundlesDir() string { return filepath.Join(layout.InspectionRun, "bundles") }

// NewBundle returns a directory with added.pem, which holds a policy's authority,
// and bundle.pem, which holds roots as well. Both follow the policy until Forget.
func NewBundle(id, policyName string, roots []byte) (string, error) {
	dir := filepath.Join(bundlesDir(), id)
	source := bundleSource{policyName, roots}
	// Only root passes through, since the roots come from someone's image.
	if err := errors.Join(os.MkdirAll(bundlesDir(), 0o700), os.MkdirAll(dir, 0o755), os.Chmod(dir, 0o755), store.WriteJSON(dir+".json", source, 0o600)); err != nil {
		return "", err
	}
	setup, err := SetupFor(policyName)
	if err != nil {
		return "", err
	}
	return dir, source.write(dir, setup)
}

// write changes the files in place, so that a runtime which has them open sees the change.
func (b bundleSource) write(dir string, setup Setup) error {
	added := []byte(setup.Authority)
	if have, err := os.ReadFile(filepath.Join(dir, "added.pem")); err == nil && string(have) == setup.Authority {
		return nil
	}
	writeFile := func(name string, content []byte) error {
		path := filepath.Join(dir, name)
		file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o644)
		if err != nil {
			return err
		}
		_, err = file.Write(content)
		return errors.Join(err, file.Truncate(int64(len(content))), file.Chmod(0o644), file.Close())
	}
	if err := writeFile("bundle.pem", slices.Concat(b.Roots, []byte("\n"), added)); err != nil {
		return err
	}
	return writeFile("added.pem", added)
}

func updateBundles(setups map[string]Setup) error {
	ids, err := namesIn(bundlesDir())
	for _, id := range ids {
		var source bundleSource
		dir := filepath.Join(bundlesDir(), id)
		failure := store.ReadJSON(dir+".json", &source)
		if failure == nil {
			failure = source.write(dir, setups[source.Policy])
		}
		if !errors.Is(failure, fs.ErrNotExist) { // its container has just gone
			err = errors.Join(err, failure)
		}
	}
	return err
}

// Forget removes what is kept for a sandbox or container that has ended.
func Forget(id string) error {
	dir := filepath.Join(bundlesDir(), id)
	return errors.Join(store.Remove(noteFile(id)), store.Remove(dir+".json"), os.RemoveAll(dir))
}
