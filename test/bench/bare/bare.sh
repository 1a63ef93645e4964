# shellcheck shell=bash
# Bare runsc, with its default flags, a network and the files of one of our images.
#
#   bare_prepare ID IMAGE COMMAND...  makes the bundle and the network of one sandbox
#   bare_run ID                       starts it, with its output in "$bare/ID/output"
#   bare_await ID WORD                waits until it has printed a word
#   bare_checkpoint ID DIR            saves its memory, and ends it
#   bare_restore ID DIR               starts a prepared sandbox from a checkpoint
#   bare_remove ID                    removes all of it
#
# Time only bare_checkpoint and bare_restore. A restore needs the IMAGE and the
# COMMAND of the sandbox that was saved.
bare=$(mktemp -d -p /var/lib)
bare_runsc=("$(echo /opt/sandfleet/runtimes/gvisor-*/runsc)" "--root=$bare/state")

bare_prepare() {
	local id=$1 image annotations
	image=$(dirname "$(readlink "/var/lib/sandfleet/rootfs/$2.ext4")")/rootfs.erofs
	shift 2
	mkdir -p "$bare/$id/rootfs"
	"${bare_runsc[@]}" spec -bundle "$bare/$id" -netns "/run/netns/$id" -- "$@"
	printf -v annotations '"dev.gvisor.spec.rootfs.%s": "%s", ' type erofs source "$image" overlay memory
	sed -i -e "1s|{|{ \"annotations\": { ${annotations%, } },|" -e 's/"readonly": true/"readonly": false/' "$bare/$id/config.json"
	ip netns add "$id"
	ip -n "$id" link add eth0 type veth peer name peer
	ip -n "$id" link set lo up
	ip -n "$id" link set eth0 up
	ip -n "$id" address add 198.18.0.2/30 dev eth0
}

bare_run() { "${bare_runsc[@]}" run --detach --bundle "$bare/$1" "$1" <"$bare/$1/config.json" >"$bare/$1/output" 2>&1; }

bare_await() {
	until grep -q "$2" "$bare/$1/output"; do
		"${bare_runsc[@]}" state "$1" | grep -q running || { cat "$bare/$1/output" >&2; return 1; }
		sleep 0.05
	done
}

bare_checkpoint() { "${bare_runsc[@]}" checkpoint --compression=none --image-path="$2" "$1"; }

bare_restore() {
	"${bare_runsc[@]}" restore --detach --background --image-path="$2" --bundle "$bare/$1" "$1" <"$bare/$1/config.json" >"$bare/$1/output" 2>&1 ||
		{ cat "$bare/$1/output" >&2; return 1; }
}

bare_remove() {
	"${bare_runsc[@]}" delete --force "$1"
	ip netns delete "$1"
	rm -r "${bare:?}/$1"
}
