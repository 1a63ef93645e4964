#!/bin/sh
# Builds the root filesystems of lab hosts, from the release that this machine
# runs and the mirror that its apt uses. Run it in a mount namespace of its own.
#
#   rootfs.sh base DIR PACKAGE...        a minimal system in DIR/root
#   rootfs.sh layer DIR BASE PACKAGE...  an overlay on BASE in DIR/root
set -eu
kind=$1 dir=$2
shift 2
export DEBIAN_FRONTEND=noninteractive LC_ALL=C TMPDIR=/tmp
umask 022

# shellcheck source=/dev/null
. /etc/os-release
suite=${UBUNTU_CODENAME:-$VERSION_CODENAME}
components=main
[ -z "${UBUNTU_CODENAME:-}" ] || components=main,universe

find_mirror() {
	# shellcheck disable=SC2016 # apt expands these
	uri=$(apt-get indextargets --format '$(REPO_URI) $(ORIGIN) $(RELEASE) $(CODENAME)' |
		awk -v suite="$suite" '($2 == "Debian" && $4 == suite) || ($2 == "Ubuntu" && $3 == suite) { print $1; exit }')
	case $uri in
	mirror+file:*) awk '/^http/ { print $1; exit }' "$(echo "${uri#mirror+file:}" | sed 's,/$,,')" ;;
	*) echo "$uri" ;;
	esac
}

base() {
	[ -n "$(find_mirror)" ] || apt-get update
	mirror=${SANDFLEET_LAB_MIRROR:-$(find_mirror)}
	if [ -z "$mirror" ]; then
		echo "apt names no Debian or Ubuntu mirror for $suite: set SANDFLEET_LAB_MIRROR" >&2
		exit 1
	fi
	# Nothing here is worth an fsync: a build that is cut short starts again.
	mkdir -p "$dir/root/etc/dpkg/dpkg.cfg.d"
	echo force-unsafe-io >"$dir/root/etc/dpkg/dpkg.cfg.d/lab"
	debootstrap --variant=minbase --components="$components" --include="$(echo "$@" | tr ' ' ,)" \
		"$suite" "$dir/root" "$mirror"
	rm -f "$dir"/root/var/cache/apt/archives/*.deb "$dir"/root/etc/ssh/ssh_host_*
}

layer() {
	lower=$1 merged=$dir/merged
	shift
	mkdir "$dir/root" "$dir/work" "$merged"
	mount -t overlay overlay -o "lowerdir=$lower,upperdir=$dir/root,workdir=$dir/work" "$merged"
	mount -t proc proc "$merged/proc"
	for file in resolv.conf hosts; do
		cp --remove-destination "/etc/$file" "$merged/etc/$file"
	done
	apt-config dump | grep -E '^Acquire::(Check-|https?::Proxy)' >"$merged/etc/apt/apt.conf.d/lab" || true
	printf '#!/bin/sh\nexit 101\n' >"$merged/usr/sbin/policy-rc.d"
	chmod +x "$merged/usr/sbin/policy-rc.d"
	chroot "$merged" apt-get -o Acquire::Languages=none update
	chroot "$merged" apt-get install -y --no-install-recommends "$@"
	chroot "$merged" apt-get clean
	rm "$merged/usr/sbin/policy-rc.d" "$merged/etc/apt/apt.conf.d/lab"
	umount "$merged/proc" "$merged"
	# Services start only where a test enables them.
	rm -rf "$dir/work" "$merged" "$dir"/root/etc/systemd/system/*.wants
}

case $kind in
base) base "$@" ;;
layer) layer "$@" ;;
esac
