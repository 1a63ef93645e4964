#!/bin/sh
# Builds the root filesystems of lab hosts, with the mirror that this machine's
# apt uses. Run it in a mount namespace of its own. An empty SUITE is the release
# that this machine runs; any other is one of Debian's.
#
#   rootfs.sh base DIR SUITE PACKAGE...            a minimal system in DIR/root
#   rootfs.sh layer DIR LOWER SCRIPT PACKAGE...    an overlay on LOWER in DIR/root
#   rootfs.sh unpack DIR SUITE PACKAGE...          only these packages' files, in DIR/root
set -eu
kind=$1 dir=$2
shift 2
export DEBIAN_FRONTEND=noninteractive LC_ALL=C TMPDIR=/tmp
umask 022

# shellcheck source=/dev/null
. /etc/os-release
own_suite=${UBUNTU_CODENAME:-$VERSION_CODENAME}
debian_keys=/usr/share/keyrings/debian-archive-keyring.gpg

apt_mirror() {
	# shellcheck disable=SC2016 # apt expands these
	uri=$(apt-get indextargets --format '$(REPO_URI) $(ORIGIN) $(RELEASE) $(CODENAME)' |
		awk -v suite="$own_suite" '($2 == "Debian" && $4 == suite) || ($2 == "Ubuntu" && $3 == suite) { print $1; exit }')
	case $uri in
	mirror+file:*) awk '/^http/ { print $1; exit }' "$(echo "${uri#mirror+file:}" | sed 's,/$,,')" ;;
	*) echo "$uri" ;;
	esac
}

# choose SUITE sets suite, components and mirror.
choose() {
	suite=${1:-$own_suite} components=main
	if [ -n "${UBUNTU_CODENAME:-}" ] && [ -n "$1" ]; then
		mirror=$(sed -n 's/^DEF_MIRROR="\(.*\)"$/\1/p' "$(command -v debootstrap)")
		return
	fi
	[ -z "${UBUNTU_CODENAME:-}" ] || components=main,universe
	[ -n "$(apt_mirror)" ] || apt-get update
	mirror=${SANDFLEET_LAB_MIRROR:-$(apt_mirror)}
	if [ -z "$mirror" ]; then
		echo "apt names no Debian or Ubuntu mirror for $own_suite: set SANDFLEET_LAB_MIRROR" >&2
		exit 1
	fi
}

base() {
	choose "$1"
	shift
	# Nothing here is worth an fsync: a build that is cut short starts again.
	mkdir -p "$dir/root/etc/dpkg/dpkg.cfg.d"
	echo force-unsafe-io >"$dir/root/etc/dpkg/dpkg.cfg.d/lab"
	debootstrap --variant=minbase --components="$components" --include="$(echo "$@" | tr ' ' ,)" \
		"$suite" "$dir/root" "$mirror"
	rm -f "$dir"/root/var/cache/apt/archives/*.deb "$dir"/root/etc/ssh/ssh_host_*
}

layer() {
	lower=$1 script=$2 merged=$dir/merged
	shift 2
	mkdir "$dir/root" "$dir/work" "$merged"
	mount -t overlay overlay -o "lowerdir=$lower,upperdir=$dir/root,workdir=$dir/work" "$merged"
	mount -t proc proc "$merged/proc"
	for file in resolv.conf hosts; do
		cp --remove-destination "/etc/$file" "$merged/etc/$file"
	done
	apt-config dump | grep -E '^Acquire::(Check-|https?::Proxy)' >"$merged/etc/apt/apt.conf.d/lab" || true
	printf '#!/bin/sh\nexit 101\n' >"$merged/usr/sbin/policy-rc.d"
	chmod +x "$merged/usr/sbin/policy-rc.d"
	if [ $# -gt 0 ]; then
		chroot "$merged" apt-get -o Acquire::Languages=none update
		chroot "$merged" apt-get install -y --no-install-recommends "$@"
		chroot "$merged" apt-get clean
	fi
	if [ -n "$script" ]; then
		# Installers in there reach their registries as this machine does. Hosts get the lab's files instead.
		for file in /etc/resolv.conf /etc/ssl/certs/ca-certificates.crt; do
			rm -f "$merged$file"
			install -D -m 644 "$file" "$merged$file"
		done
		(cd "$merged" && ROOT=$merged sh -ec "$script")
	fi
	rm "$merged/usr/sbin/policy-rc.d" "$merged/etc/apt/apt.conf.d/lab"
	umount "$merged/proc" "$merged"
	# Services start only where a test enables them.
	rm -rf "$dir/work" "$merged" "$dir"/root/etc/systemd/system/*.wants
}

unpack() {
	choose "$1"
	shift
	mkdir -p "$dir/apt/lists/partial"
	cd "$dir/apt"
	echo "deb [signed-by=$debian_keys] $mirror $suite main" >sources.list
	private_apt() {
		apt-get -o Dir::Etc::SourceList="$PWD/sources.list" -o Dir::Etc::SourceParts=/nonexistent \
			-o Dir::State::Lists="$PWD/lists" -o Dir::State::Status=/dev/null -o Dir::Cache="$PWD" \
			-o APT::Sandbox::User=root -o Acquire::Languages=none "$@"
	}
	private_apt update
	private_apt download "$@"
	for deb in *.deb; do dpkg-deb -x "$deb" "$dir/root"; done
	rm -r "$dir/apt"
}

case $kind in
base) base "$@" ;;
layer) layer "$@" ;;
unpack) unpack "$@" ;;
esac
