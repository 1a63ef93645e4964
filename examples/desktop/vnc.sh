#!/usr/bin/env bash
# Drives the desktop of a sandbox on HOST over VNC. The actions are vncdo's.
#
#   vnc.sh HOST SANDBOX ACTION...
set -euo pipefail
[ $# -ge 3 ] || { echo "usage: $0 HOST SANDBOX ACTION..." >&2; exit 64; }
host=$1 sandbox=$2
shift 2

# The socket is in a private directory, so other users cannot reach the desktop.
dir=$(mktemp -d)
socat "UNIX-LISTEN:$dir/vnc" "EXEC:ssh $host sandfleet dial $sandbox 5900" &
relay=$!
trap 'kill $relay 2>/dev/null || true; rm -r "$dir"' EXIT
until [ -S "$dir/vnc" ]; do
	kill -0 $relay
	sleep 0.1
done
vncdo --server "$dir/vnc" --timeout 120 "$@"
