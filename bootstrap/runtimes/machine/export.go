//go:build linux

package machine

import (
	"context"
	"errors"
	"io"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/guest/wire"
)

// Export is Snapshotter.Export for a driver that can restore the files alone of
// any of its snapshots. The init then packs them.
func Export(ctx context.Context, driver Snapshotter, config Config, from Snapshot, layer io.Writer) error {
	from.Content = Files
	config.Mounts, config.Link, config.Evidence = nil, nil, nil
	m, err := driver.Restore(ctx, config, from)
	if err != nil {
		return err
	}
	ended := make(chan error, 1)
	go func() {
		ended <- m.Wait()
		_ = m.Stream().Close()
	}()
	client, err := wire.NewClient(m.Stream())
	if err == nil {
		_, err = client.Setup(ctx, wire.Setup{Hostname: "localhost", User: "0:0", Traits: new(m.Traits())})
	}
	if err == nil {
		err = client.PackRoot(ctx, layer)
	}
	m.Kill()
	if cause := <-ended; errors.Is(err, wire.ErrGone) {
		return errors.Join(err, cause)
	}
	return err
}
