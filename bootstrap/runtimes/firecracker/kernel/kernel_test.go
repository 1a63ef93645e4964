package kernel

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	it "github.com/sandfleet/terraform-provider-sandfleet/test/imagetest"
)

func deb(data []byte) []byte {
	const header = "%-48s%-10d`\n"
	return append(fmt.Appendf(nil, debMagic+header+"2.0\n"+header, "debian-binary", 4, "data.tar", len(data)), data...)
}

func TestUnfitPackagesAreExplained(t *testing.T) {
	image := it.File("boot/vmlinuz-6.1", strings.Repeat("k", 1000))
	for want, content := range map[string][]byte{
		"not a .deb":                      []byte(rpmMagic + "and the rest"),
		"cut short":                       deb(nil)[:70],
		"metapackage":                     deb(it.Tar(t, it.File("usr/share/doc/copyright", "text"))),
		"virtio_mmio neither built in":    deb(it.Tar(t, image)),
		"virtio_ring neither built in":    deb(it.Tar(t, image, it.File("lib/virtio_mmio.ko", "depends=virtio-ring\x00"))),
		"its kernel has 1000 bytes, and ": deb(it.Tar(t, it.File("boot/vmlinuz-6.1", "MZ..zimg"+strings.Repeat("k", 992)))),
	} {
		if _, _, err := Unpack(t.Context(), bytes.NewReader(content), nil, t.TempDir()); err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), remedy) {
			t.Errorf("got %v, want %q and the remedy", err, want)
		}
	}
}

func TestModulesFollowWhatTheyDependOn(t *testing.T) {
	content := deb(it.Tar(t, it.File("boot/vmlinuz-6.1", strings.Repeat("k", 1000)),
		it.File("lib/modules.builtin", "fs/ext4.ko\nfs/overlay.ko\nvirtio_mmio.ko\nvirtio_blk.ko\nvmw_vsock_virtio_transport.ko\n"),
		it.File("lib/virtio_net.ko", "depends=net-failover,virtio_mmio\x00"), it.File("lib/net_failover.ko", "depends=\x00"), it.File("lib/sound.ko", "")))
	_, initrd, err := Unpack(t.Context(), bytes.NewReader(content), nil, t.TempDir())
	it.Must(t, err)
	if text := string(initrd); !strings.Contains(text, "/002-net_failover") || !strings.Contains(text, "/003-virtio_net") || strings.Contains(text, "sound") {
		t.Errorf("got %q", text)
	}
}
