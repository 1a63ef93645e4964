//go:build linux && kvm

package kvm

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"testing"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/fetch"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/runtimes/firecracker"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/runtimes/machine"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
	"github.com/sandfleet/terraform-provider-sandfleet/test/cache"
	"github.com/sandfleet/terraform-provider-sandfleet/test/drivertest"
	"github.com/sandfleet/terraform-provider-sandfleet/test/guestkernel"
	"github.com/sandfleet/terraform-provider-sandfleet/test/harness"
	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
	"github.com/sandfleet/terraform-provider-sandfleet/test/sdktest"
	"github.com/sandfleet/terraform-provider-sandfleet/test/vm"
)

const (
	archiveVariable = "FIRECRACKER_ARCHIVE"
	version         = "1.16.1"
)

func TestMain(m *testing.M) {
	drivertest.Main(machine.Drivers{spec.KindFirecracker: firecracker.Driver{}})
	if os.Geteuid() != 0 {
		log.Fatal("these tests need root")
	}
	if !lab.Entered() {
		_, noSDK := sdktest.Python()
		if err := errors.Join(noSDK, guestkernel.Prepare(), findRelease(), vm.RelayToGivenHost()); err != nil {
			log.Fatal(err)
		}
	}
	harness.Main(m)
}

// findRelease downloads upstream's release unless an archive is given.
func findRelease() error {
	if given := os.Getenv(archiveVariable); given != "" {
		_, err := os.Stat(given)
		return err
	}
	dir, err := cache.Dir(cache.Key("firecracker", version), download)
	if err != nil {
		return fmt.Errorf("get Firecracker (or set %s): %w", archiveVariable, err)
	}
	return os.Setenv(archiveVariable, filepath.Join(dir, "release.tgz"))
}

func download(dir string) error {
	ctx, release := context.Background(), spec.Release{Mirror: spec.FirecrackerMirror, Version: version}
	client, err := fetch.NewClient(spec.Download{})
	if err != nil {
		return err
	}
	checksums, err := fetch.FirecrackerChecksums(ctx, client, release)
	if err != nil {
		return err
	}
	body, err := fetch.Open(ctx, client, release.FirecrackerURL(spec.AMD64))
	if err != nil {
		return err
	}
	defer body.Close()
	file, err := os.Create(filepath.Join(dir, "release.tgz"))
	if err != nil {
		return err
	}
	return errors.Join(fetch.CopyVerified(file, body, checksums[spec.AMD64]), file.Close())
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
