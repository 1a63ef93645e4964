#!/bin/sh
# Turns a distribution's x86_64 kernel into the two files that
# sandfleet_firecracker_runtime takes: OUT/vmlinux and OUT/initrd.
#
#   build.sh ROOT OUT
#
# ROOT holds one unpacked kernel package, with boot/ and lib/modules/. This
# needs busybox-static, kmod, and the kernel's own compressor, but not root.
set -eu
root=$(realpath "$1") out=$(realpath -m "$2")
PATH=$PATH:/usr/sbin:/sbin
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$out" "$work/modules" "$work/dev" "$work/root"

[ -e "$root/lib" ] || ln -s usr/lib "$root/lib"
version=$(ls "$root/lib/modules")
image=$root/boot/vmlinuz-$version

# decompress FILE writes it to standard output, compressed or not.
decompress() {
	case $(od -An -tx1 -N2 "$1" | tr -d ' ') in
	0221) lz4 -dc <"$1" ;;
	28b5) zstd -dc <"$1" ;;
	fd37) xz -dc <"$1" ;;
	1f8b) gzip -dc <"$1" ;;
	*) cat "$1" ;;
	esac
}

# Firecracker boots the ELF file inside the bzImage, whose header says where it
# is. All compressors but gzip have its size appended.
header() { od -An -tu"$2" -j"$1" -N"$2" "$image" | tr -d ' '; }
start=$((($(header 497 1) + 1) * 512 + $(header 584 4)))
length=$(header 588 4)
[ "$(header "$start" 1)" = 31 ] || length=$((length - 4))
tail -c +$((start + 1)) "$image" | head -c "$length" >"$work/payload"
decompress "$work/payload" >"$out/vmlinux"
rm "$work/payload"

# The modules are numbered in the order in which they must be loaded.
depmod -b "$root" "$version"
number=10
for module in $(modprobe -d "$root" -S "$version" -C /dev/null --show-depends -a \
	virtio_mmio virtio_pci virtio_blk virtio_net vmw_vsock_virtio_transport ext4 overlay |
	awk '$1 == "insmod" && !seen[$2]++ { print $2 }'); do
	decompress "$module" >"$work/modules/$number.ko"
	number=$((number + 1))
done

cp "$(command -v busybox)" "$work/busybox"
cat >"$work/init" <<'INIT'
#!/busybox sh
for module in /modules/*; do /busybox insmod "$module"; done
/busybox mount -t devtmpfs dev /dev
/busybox mount -t proc proc /root
read -r line </root/cmdline
/busybox umount /root
device=/dev/vda mode=ro program=/.sandfleet/init
set -f
for word in $line; do
	case $word in
	root=*) device=${word#*=} ;;
	init=*) program=${word#*=} ;;
	ro | rw) mode=$word ;;
	--) break ;;
	esac
done
/busybox mount -t ext4 -o "$mode" "$device" /root
/busybox umount /dev
exec /busybox switch_root /root "$program"
INIT
chmod 755 "$work" "$work/init"
(cd "$work" && find . | LC_ALL=C sort | busybox cpio -o -H newc -R 0:0) >"$out/initrd"
